"""AdamW and UniVL's schedule, beside OpenNMT-py's own optimizers and schedules."""

from argparse import Namespace
from typing import Any

import torch
from onmt.utils import optimizers
from torch import nn

from onmt_clip4cap.compute.updates import Updater, adamw
from onmt_clip4cap.errors import InputError


def linear_decay(step: int, warmup_steps: int, train_steps: int) -> float:
    """``-decay_method linear``: rise from 0, then fall to 0. Steps count from 1."""
    done = step - 1
    if done < warmup_steps:
        return done / warmup_steps
    return max(train_steps - done, 0) / max(train_steps - warmup_steps, 1)


class Optimizer(Updater):
    """The optimizer and the schedule that ``onmt_train``'s options name."""

    def __init__(self, model: nn.Module, opt: Namespace, dtype: torch.dtype):
        if opt.optim == "adamw":
            optimizer = adamw(
                model.parameters(), (opt.adam_beta1, opt.adam_beta2), opt.weight_decay
            )
        else:
            optimizer = optimizers.build_torch_optimizer(model, opt)
        super().__init__(model, optimizer, opt.max_grad_norm, dtype)
        self._opt, self._stock_schedule = opt, optimizers.make_learning_rate_decay_fn(opt)
        self.training_step = 1  # the next one to take

    def learning_rate(self, step: int) -> float:
        opt = self._opt
        if opt.decay_method == "linear":
            return opt.learning_rate * linear_decay(step, opt.warmup_steps, opt.train_steps)
        return opt.learning_rate * (self._stock_schedule(step) if self._stock_schedule else 1)

    def advance(self) -> None:
        if not self.step(self.learning_rate(self.training_step)):
            raise InputError(
                f"training diverged at step {self.training_step}: the gradients are not finite; "
                "lower -learning_rate"
            )
        self.training_step += 1

    def state_dict(self) -> dict[str, Any]:
        """Return the state under OpenNMT-py's keys."""
        return {
            "training_step": self.training_step,
            "decay_step": self.training_step,
            "optimizer": self.optimizer.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any], with_moments: bool) -> None:
        self.training_step = state["training_step"]
        if with_moments:
            self.optimizer.load_state_dict(state["optimizer"])
