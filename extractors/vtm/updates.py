"""One update of the matching model, with CLIP4Clip's optimizer settings."""

import math
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.vtm.batches import Batch
from onmt_clip4cap.extractors.vtm.matcher import Matcher

BETAS = (0.9, 0.98)
EPSILON = 1e-6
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


class Updater:
    """Holds the optimizer of a matcher's unfrozen weights, which stay in float32."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._trained = [weight for weight in matcher.parameters() if weight.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [w for w in self._trained if w.ndim >= 2], "weight_decay": WEIGHT_DECAY},
            {"params": [w for w in self._trained if w.ndim < 2], "weight_decay": 0.0},
        ]
        self._optimizer = torch.optim.AdamW(groups, betas=BETAS, eps=EPSILON, fused=True)
        is_float16 = matcher.dtype == torch.float16
        self._scaler = torch.amp.GradScaler(matcher.device.type, enabled=is_float16)
        self._loss_of = DistributedDataParallel(matcher) if dist.is_initialized() else matcher

    def update(self, batch: Batch, learning_rate: float) -> float:
        """Take one step, and return the loss before it."""
        loss = self._loss_of(batch)
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self._optimizer)
        norm = nn.utils.clip_grad_norm_(self._trained, MAX_GRADIENT_NORM, foreach=True)
        # In float16 a gradient may overflow now and then, and the scaler skips that step.
        if not (loss if self._scaler.is_enabled() else norm).isfinite():
            raise InputError("training diverged; lower --learning-rate, or use --precision fp32")
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        with torch.no_grad():
            self._matcher.clip.logit_scale.clamp_(max=MAX_LOGIT_SCALE)
        return loss.item()

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self._optimizer.state_dict(), "scaler": self._scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
