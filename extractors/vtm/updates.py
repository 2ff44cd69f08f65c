"""One update of the matching model, with CLIP4Clip's optimizer settings."""

import math
from typing import Any

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from onmt_clip4cap.compute.updates import Updater, adamw
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.vtm.batches import PairBatch
from onmt_clip4cap.extractors.vtm.matcher import Matcher

BETAS = (0.9, 0.98)
WEIGHT_DECAY = 0.2
WARM_UP_SHARE = 0.1
MAX_GRADIENT_NORM = 1.0
MAX_LOGIT_SCALE = math.log(100)


def rate_factor(step: int, n_steps: int) -> float:
    """Return the share of the peak learning rate: a linear warm-up, then half a cosine."""
    n_warm_up = math.ceil(WARM_UP_SHARE * n_steps)
    if step < n_warm_up:
        return (step + 1) / n_warm_up
    return (1 + math.cos(math.pi * step / n_steps)) / 2


class MatcherUpdater(Updater):
    """Trains a matcher's unfrozen weights, which stay in float32."""

    def __init__(self, matcher: Matcher) -> None:
        optimizer = adamw(matcher.parameters(), BETAS, WEIGHT_DECAY)
        super().__init__(matcher, optimizer, MAX_GRADIENT_NORM, matcher.dtype)
        self._matcher = matcher
        self._loss_of = DistributedDataParallel(matcher) if dist.is_initialized() else matcher

    def update(self, batch: PairBatch, learning_rate: float) -> float:
        """Take one step, and return the loss before it."""
        self.backward(loss := self._loss_of(batch))
        if not (loss.isfinite() and self.step(learning_rate)):
            raise InputError("training diverged; lower --learning-rate, or use --precision fp32")
        self._matcher.clip.logit_scale.data.clamp_(max=MAX_LOGIT_SCALE)
        return loss.item()

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
