"""A loaded image model, with the input that it expects."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from onmt_clip4cap.extractors.backbones.vit import ViTSizes
from onmt_clip4cap.extractors.settings import Framing

TOWER_PREFIX = "visual."


@dataclass
class Backbone:
    """An image model in float32 on the CPU, as loaded."""

    name: str
    framing: Framing
    mean: Sequence[float]
    std: Sequence[float]
    sizes: ViTSizes | None  # if its image tower is one that our own ViT reproduces
    has_quick_gelu: bool
    source: nn.Module | Mapping[str, Tensor]  # the model or, until that is needed, its weights
    build: Callable[[], nn.Module] = field(default=nn.Module, compare=False)  # from those

    @property
    def model(self) -> nn.Module:
        """An open_clip model with both its towers, or an image tower alone."""
        if not isinstance(self.source, nn.Module):
            self.source = self.build()
        return self.source

    @property
    def image_tower(self) -> nn.Module:
        return getattr(self.model, "visual", self.model)

    @property
    def image_weights(self) -> Mapping[str, Tensor]:
        if isinstance(self.source, nn.Module):
            return self.image_tower.state_dict(keep_vars=True)
        return tower_weights(self.source)

    def encode(self, frames: Tensor) -> Tensor:
        """Map ``(n_frames, size, size, 3)`` RGB bytes to ``(n_frames, dim)``, with a gradient."""
        weights = self.image_weights
        like = next(iter(weights.values()))
        pixels = normalise(frames.to(like.device), self.mean, self.std)
        if self.sizes:
            return self.sizes.tower(weights)(pixels)
        return self.image_tower(pixels.permute(0, 3, 1, 2).contiguous().to(like.dtype))

    def digest(self) -> str:
        """Identify the image tower by its values and its activation."""
        digest = hashlib.sha256()
        for _, tensor in sorted(self.image_weights.items()):
            digest.update(tensor.detach().float().cpu().contiguous().numpy().data)
        if self.has_quick_gelu:
            digest.update(b"QuickGELU")
        return digest.hexdigest()


def normalise(frames: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """Map ``(n_frames, size, size, 3)`` RGB bytes to a model's float32 input of that shape."""
    # Repeated along a row, since arithmetic over a last axis of 3 is not vectorised.
    offset, scale = 255 * torch.tensor([mean, std], device=frames.device).repeat(1, frames.shape[2])
    return (frames.flatten(2) - offset).div_(scale).view(frames.shape)


def tower_weights(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    prefix = TOWER_PREFIX if any(key.startswith(TOWER_PREFIX) for key in state) else ""
    return {key.removeprefix(prefix): state[key].float() for key in state if key.startswith(prefix)}
