"""AdamW and UniVL's schedule, beside OpenNMT-py's own optimizers and schedules."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from onmt.utils import optimizers
from torch import Tensor, nn

from onmt_clip4cap.errors import InputError


def adamw(model: nn.Module, opt: Namespace) -> torch.optim.Optimizer:
    """``-optim adamw``. As in UniVL, biases and LayerNorm weights do not decay."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [x for x in parameters if x.dim() > 1], "weight_decay": opt.weight_decay},
        {"params": [x for x in parameters if x.dim() <= 1], "weight_decay": 0.0},
    ]
    betas = (opt.adam_beta1, opt.adam_beta2)
    return torch.optim.AdamW(groups, opt.learning_rate, betas, eps=1e-6, fused=True)


def linear_decay(step: int, warmup_steps: int, train_steps: int) -> float:
    """``-decay_method linear``: rise from 0, then fall to 0. Steps count from 1."""
    done = step - 1
    if done < warmup_steps:
        return done / warmup_steps
    return max(train_steps - done, 0) / max(train_steps - warmup_steps, 1)


def build_schedule(opt: Namespace) -> Callable[[int], float] | None:
    if opt.decay_method != "linear":
        return optimizers.make_learning_rate_decay_fn(opt)
    return partial(linear_decay, warmup_steps=opt.warmup_steps, train_steps=opt.train_steps)


class Optimizer:
    """Applies the schedule, clipping and, for float16, loss scaling around a torch optimizer."""

    def __init__(self, model: nn.Module, opt: Namespace, scaler: torch.amp.GradScaler):
        build = adamw if opt.optim == "adamw" else optimizers.build_torch_optimizer
        self._optimizer = build(model, opt)
        self._parameters = list(model.parameters())
        self._schedule = build_schedule(opt)
        self._peak_rate = opt.learning_rate
        self._max_grad_norm = opt.max_grad_norm
        self._scaler = scaler
        self.training_step = 1  # the next one to take

    def learning_rate(self, step: int) -> float:
        return self._peak_rate * (self._schedule(step) if self._schedule else 1)

    def backward(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()

    def step(self) -> None:
        self._scaler.unscale_(self._optimizer)
        gradients = [x.grad for x in self._parameters if x.grad is not None]
        norm = nn.utils.get_total_norm(
            [x.coalesce().values() if x.is_sparse else x for x in gradients]
        )
        if not (norm.isfinite() or self._scaler.is_enabled()):  # the scaler skips such steps
            raise InputError(
                f"training diverged at step {self.training_step}: the gradients are not finite; "
                "lower -learning_rate"
            )
        if 0 < self._max_grad_norm < norm:
            torch._foreach_mul_(gradients, self._max_grad_norm / float(norm))
        for group in self._optimizer.param_groups:
            group["lr"] = self.learning_rate(self.training_step)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        self.training_step += 1

    def state_dict(self) -> dict[str, Any]:
        """Return the state under OpenNMT-py's keys."""
        return {
            "training_step": self.training_step,
            "decay_step": self.training_step,
            "optimizer": self._optimizer.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any], with_moments: bool) -> None:
        self.training_step = state["training_step"]
        if with_moments:
            self._optimizer.load_state_dict(state["optimizer"])
