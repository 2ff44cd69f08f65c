"""An image model by name, with the input that it expects.

The default one is read straight from its file, which saves the seconds that importing open_clip
and timm takes. Those build all others, and the default when its text tower is needed.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.settings import DEFAULT_BACKBONE, Framing
from onmt_clip4cap.extractors.vit import VIT_B_32, Design, ViT

TIMM_PREFIX = "timm/"
# open_clip's names for a model that comes with its own configuration.
HUB_PREFIX, LOCAL_PREFIX = "hf-hub:", "local-dir:"
TOWER_PREFIX = "visual."

DEFAULT_FILE = ("timm/vit_base_patch32_clip_224.openai", "open_clip_model.safetensors")
CLIP_MEAN, CLIP_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


@dataclass
class Backbone:
    """An image model in float32 on the CPU, as loaded."""

    name: str
    framing: Framing
    mean: Sequence[float]
    std: Sequence[float]
    design: Design | None  # if its image tower is one that our own ViT reproduces
    source: nn.Module | Mapping[str, Tensor]  # the model or, until that is needed, its weights

    @property
    def model(self) -> nn.Module:
        """An open_clip model with both its towers, or an image tower alone."""
        if not isinstance(self.source, nn.Module):
            self.source = _build(self.name, self.source, "conv1.weight" in self.source).model
        return self.source

    @property
    def image_tower(self) -> nn.Module:
        return getattr(self.model, "visual", self.model)

    @property
    def image_weights(self) -> Mapping[str, Tensor]:
        if isinstance(self.source, nn.Module):
            return self.image_tower.state_dict(keep_vars=True)
        return _tower_weights(self.source)

    def encode(self, frames: Tensor) -> Tensor:
        """Map ``(n_frames, size, size, 3)`` RGB bytes to ``(n_frames, dim)``, with a gradient."""
        weights = self.image_weights
        like = next(iter(weights.values()))
        pixels = normalise(frames.to(like.device), self.mean, self.std)
        if self.design:
            return ViT(self.design, weights)(pixels)
        return self.image_tower(pixels.permute(0, 3, 1, 2).contiguous().to(like.dtype))

    def digest(self) -> str:
        """Identify the image tower by its values and its activation."""
        digest = hashlib.sha256()
        for _, tensor in sorted(self.image_weights.items()):
            digest.update(tensor.detach().float().cpu().contiguous().numpy().data)
        if self._has_quick_gelu():
            digest.update(b"QuickGELU")
        return digest.hexdigest()

    def _has_quick_gelu(self) -> bool:
        if self.design:
            return self.design.has_quick_gelu
        from onmt_clip4cap.extractors.libraries import has_quick_gelu

        return has_quick_gelu(self.image_tower)


def normalise(frames: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """Map ``(n_frames, size, size, 3)`` RGB bytes to a model's float32 input of that shape."""
    # Repeated along a row, since arithmetic over a last axis of 3 is not vectorised.
    offset, scale = 255 * torch.tensor([mean, std], device=frames.device).repeat(1, frames.shape[2])
    return (frames.flatten(2) - offset).div_(scale).view(frames.shape)


def load_backbone(
    name: str, state: Mapping[str, Tensor] | None = None, is_tower_state: bool = False
) -> Backbone:
    """Load a model, downloading it if need be.

    Args:
        name: ``ARCHITECTURE/WEIGHTS``, ``hf-hub:REPOSITORY`` or ``local-dir:FOLDER`` for
            open_clip, or ``timm/NAME``.
        state: an open_clip model's weights, in place of the published ones.
        is_tower_state: ``state`` is of the image tower alone, and only that is returned.
    """
    if name == DEFAULT_BACKBONE:
        with loading(name):
            state = _read_default() if state is None else state
            if VIT_B_32.fits(_tower_weights(state)):
                framing = Framing(VIT_B_32.size, VIT_B_32.size)
                return Backbone(name, framing, CLIP_MEAN, CLIP_STD, VIT_B_32, state)
    return _build(name, state, is_tower_state)


def is_built_in(name: str) -> bool:
    """Tell whether open_clip or timm itself lists this model, and so decides what is downloaded."""
    if name == DEFAULT_BACKBONE:
        return True
    from onmt_clip4cap.extractors.libraries import is_listed

    return is_listed(name)


def is_same_backbone(name: str, recorded: str) -> bool:
    """Tell whether a name is another spelling of a recorded one, or its folder's new place."""
    if name == recorded:
        return True
    if name.startswith(LOCAL_PREFIX) and recorded.startswith(LOCAL_PREFIX):
        return local_config(recorded) in (b"", local_config(name))
    from onmt_clip4cap.extractors.libraries import full_name

    return full_name(name) == full_name(recorded)


def local_config(name: str) -> bytes:
    """Return the configuration in a ``local-dir:`` model's folder, or nothing if it has none."""
    path = Path(name.removeprefix(LOCAL_PREFIX), "open_clip_config.json")
    return path.read_bytes() if os.path.isfile(path) else b""  # noqa: PTH113 (it never raises)


def open_clip_architecture(name: str) -> str:
    """Return the part of a backbone's name that open_clip calls the model's name."""
    return name if name.startswith((HUB_PREFIX, LOCAL_PREFIX)) else name.partition("/")[0]


def _read_default() -> dict[str, Tensor]:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    path = try_to_load_from_cache(*DEFAULT_FILE)  # it never changes, so the hub need not be asked
    path = path if isinstance(path, str) else hf_hub_download(*DEFAULT_FILE)
    return safetensors.torch.load_file(path)


def _tower_weights(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    prefix = "" if "conv1.weight" in state else TOWER_PREFIX
    return {key.removeprefix(prefix): state[key].float() for key in state if key.startswith(prefix)}


def _build(name: str, state: Mapping[str, Tensor] | None, is_tower_state: bool) -> Backbone:
    from onmt_clip4cap.extractors.libraries import build_backbone

    with loading(name):
        return build_backbone(name, state, is_tower_state)


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Report whatever goes wrong in fetching or building a model as one message."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the two libraries and the model hub share no error type
        cause = " ".join(str(error).split())[:400]
        raise InputError(f"cannot load the backbone {name}: {cause}") from error
