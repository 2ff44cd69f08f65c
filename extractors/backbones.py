"""Loading an image model by name from open_clip or timm, with the input that it expects."""

import hashlib
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import open_clip
import timm
import torch
from open_clip.transformer import QuickGELU
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.extractors.settings import Framing
from onmt_clip4cap.extractors.towers import encode_pixels

TIMM_PREFIX = "timm/"
# open_clip's names for a model that comes with its own configuration.
HUB_PREFIX, LOCAL_PREFIX = "hf-hub:", "local-dir:"


@dataclass(frozen=True)
class Backbone:
    """An image model in float32 on the CPU, as loaded."""

    name: str
    model: nn.Module  # an open_clip model with both its towers, or an image tower alone
    framing: Framing
    mean: Sequence[float]
    std: Sequence[float]

    @property
    def image_tower(self) -> nn.Module:
        return getattr(self.model, "visual", self.model)

    def encode(self, frames: Tensor) -> Tensor:
        """Map ``(n_frames, size, size, 3)`` RGB bytes to ``(n_frames, dim)`` features."""
        weight = next(self.image_tower.parameters())
        mean, std = torch.tensor([self.mean, self.std], device=weight.device)[..., None, None] * 255
        pixels = frames.to(weight.device).permute(0, 3, 1, 2).contiguous().float()
        return encode_pixels(self.image_tower, pixels.sub_(mean).div_(std).to(weight.dtype))

    def digest(self) -> str:
        """Identify the image tower by its values and its activation."""
        digest = hashlib.sha256()
        for _, tensor in sorted(self.image_tower.state_dict().items()):
            digest.update(tensor.float().cpu().contiguous().numpy().data)
        if any(isinstance(module, QuickGELU) for module in self.image_tower.modules()):
            digest.update(b"QuickGELU")
        return digest.hexdigest()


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
    try:
        with _quiet_open_clip():
            if name.startswith(TIMM_PREFIX):
                return _load_timm(name)
            return _load_clip(name, state, is_tower_state)
    except InputError:
        raise
    except Exception as error:  # the two libraries and the model hub share no error type
        cause = " ".join(str(error).split())[:400]
        raise InputError(f"cannot load the backbone {name}: {cause}") from error


def is_built_in(name: str) -> bool:
    """Tell whether open_clip or timm itself lists this model, and so decides what is downloaded."""
    if name.startswith(TIMM_PREFIX):
        return timm.models.is_model_pretrained(name.removeprefix(TIMM_PREFIX))
    architecture, _, tag = name.partition("/")
    return bool(open_clip.get_pretrained_cfg(architecture, tag))


def open_clip_architecture(name: str) -> str:
    """Return the part of a backbone's name that open_clip calls the model's name."""
    return name if name.startswith((HUB_PREFIX, LOCAL_PREFIX)) else name.partition("/")[0]


def _load_clip(name: str, state: Mapping[str, Tensor] | None, is_tower_state: bool) -> Backbone:
    tag = None
    published: dict[str, Any] = {}
    if name.startswith(LOCAL_PREFIX):  # the name is recorded, and used from other folders
        name = LOCAL_PREFIX + str(Path(name.removeprefix(LOCAL_PREFIX)).absolute())
    elif not name.startswith(HUB_PREFIX):
        architecture, tag, published = _published_weights(name)
        name = f"{architecture}/{tag}"
    with _LeanLoading():
        model = open_clip.create_model(
            open_clip_architecture(name),
            pretrained=tag if state is None else None,
            load_weights=state is None,
            require_pretrained=state is None,
            force_quick_gelu=published.get("quick_gelu", False),
            force_preprocess_cfg=published,
        )
    config = model.visual.preprocess_cfg
    if is_tower_state:
        model = model.visual
    if state is not None:
        model.load_state_dict(state)
    size = _side(config["size"], name)
    framing = Framing(size, size, config["resize_mode"], config["interpolation"])
    return Backbone(name, model.eval(), framing, config["mean"], config["std"])


def _published_weights(name: str) -> tuple[str, str, dict[str, Any]]:
    """Split ``ARCHITECTURE/WEIGHTS``, and let the weights decide the activation."""
    architecture, _, tag = name.partition("/")
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    if not tags:
        raise InputError(
            f"{name!r} is not a backbone; name one like ViT-B-16/openai (see "
            "open_clip.list_pretrained), timm/resnet50.a1_in1k, hf-hub:REPOSITORY or "
            "local-dir:FOLDER"
        )
    published = open_clip.get_pretrained_cfg(architecture, tag)
    if not published:
        choices = listed([f"{architecture}/{tag}" for tag in tags], limit=20)
        raise InputError(f"{name!r} does not name published weights; choose from {choices}")
    if published.get("quick_gelu") and f"{architecture}-quickgelu" in open_clip.list_models():
        architecture += "-quickgelu"
    return architecture, tag, published


def timm_model_name(name: str) -> str:
    """Correct the names under which timm lists OpenAI's weights with the wrong activation."""
    published = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    if published and "natively QuickGELU" in str(published.notes):
        return re.sub("_clip_(quickgelu_)?", "_clip_quickgelu_", name)
    return name


def _load_timm(name: str) -> Backbone:
    timm_name = timm_model_name(name.removeprefix(TIMM_PREFIX))
    model = timm.create_model(timm_name, pretrained=True, num_classes=0)
    config = timm.data.resolve_model_data_config(model)
    size = _side(config["input_size"][1:], name)
    mode = {"center": "shortest", "border": "longest", "squash": "squash"}[config["crop_mode"]]
    resize_to = max(int(size / config["crop_pct"]), size)
    framing = Framing(size, resize_to, mode, config["interpolation"])
    return Backbone(TIMM_PREFIX + timm_name, model.eval(), framing, config["mean"], config["std"])


def _side(size: int | Sequence[int], name: str) -> int:
    height, width = (size, size) if isinstance(size, int) else size
    if height != width:
        raise InputError(f"{name} takes {width}x{height} pictures; only square ones are supported")
    return height


@contextmanager
def _quiet_open_clip() -> Iterator[None]:
    """Hide open_clip's warning of a random model, whose weights we load a moment later."""
    logger = logging.getLogger("open_clip")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


class _LeanLoading(TorchFunctionMode):
    """Saves time and memory in loading, by never filling the weights that get replaced.

    Drawing their random start is skipped, and the file's tensors are adopted, not copied.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        match getattr(func, "__name__", ""), args:
            case "normal_" | "uniform_" | "kaiming_uniform_", _:
                return args[0] if args else kwargs["tensor"]
            case "copy_", [nn.Parameter() as weight, Tensor() as loaded]:
                weight.data = loaded.to(weight.dtype).expand_as(weight).contiguous()
                return weight
        return func(*args, **(kwargs or {}))
