"""One update of a model's weights, for both trainers."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn


def adamw(
    parameters: Iterable[nn.Parameter], betas: tuple[float, float], weight_decay: float
) -> torch.optim.Optimizer:
    """As in UniVL, biases and LayerNorm weights do not decay. Each step sets the rate."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [x for x in trained if x.dim() > 1], "weight_decay": weight_decay},
        {"params": [x for x in trained if x.dim() <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, betas=betas, eps=1e-6, fused=True)


class Updater:
    """Applies clipping and, for float16, loss scaling around a torch optimizer."""

    def __init__(self, model: nn.Module, optimizer: Any, max_norm: float, dtype: torch.dtype):
        self.optimizer, self._parameters, self._max_norm = (
            optimizer,
            [*model.parameters()],
            max_norm,
        )
        device = self._parameters[0].device
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)

    def backward(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()

    def step(self, learning_rate: float) -> bool:
        """Follow the gradients. If they are not finite, change nothing and return false."""
        self.scaler.unscale_(self.optimizer)
        gradients = [x.grad for x in self._parameters if x.grad is not None]
        norm = nn.utils.get_total_norm(
            [x.coalesce().values() if x.is_sparse else x for x in gradients]
        )
        # In float16 a gradient may overflow now and then, and the scaler skips that step.
        if not (norm.isfinite() or self.scaler.is_enabled()):
            return False
        if 0 < self._max_norm < norm:
            torch._foreach_mul_(gradients, self._max_norm / float(norm))
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return True
