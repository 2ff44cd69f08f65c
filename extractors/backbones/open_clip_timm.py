"""Building an image model with open_clip or timm. Importing those two takes seconds."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import open_clip
import timm
from open_clip.transformer import QuickGELU, VisionTransformer
from torch import Tensor, nn

from onmt_clip4cap.compute.unfilled import Unfilled
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.extractors.backbones.backbone import Backbone
from onmt_clip4cap.extractors.backbones.presets import (
    HUB_PREFIX,
    LOCAL_PREFIX,
    TIMM_PREFIX,
    open_clip_architecture,
)
from onmt_clip4cap.extractors.backbones.vit import ViTSizes
from onmt_clip4cap.extractors.settings import Framing


def build_backbone(name: str, state: Mapping[str, Tensor] | None, is_tower_state: bool) -> Backbone:
    """Do the work of :func:`load_backbone`."""
    if name.startswith(TIMM_PREFIX):
        return _load_timm(name)
    with _quiet_open_clip():
        return _load_clip(name, state, is_tower_state)


def is_listed(name: str) -> bool:
    if name.startswith(TIMM_PREFIX):
        return timm.models.is_model_pretrained(name.removeprefix(TIMM_PREFIX))
    architecture, _, tag = name.partition("/")
    return bool(open_clip.get_pretrained_cfg(architecture, tag))


def full_name(name: str) -> str:
    """Spell an open_clip model's name as files record it."""
    if name.startswith(LOCAL_PREFIX):  # for use from other folders
        return LOCAL_PREFIX + str(Path(name.removeprefix(LOCAL_PREFIX)).absolute())
    architecture, _, tag = name.partition("/")
    # The weights decide the activation.
    has_quick_weights = open_clip.get_pretrained_cfg(architecture, tag).get("quick_gelu")
    if has_quick_weights and f"{architecture}-quickgelu" in open_clip.list_models():
        return f"{architecture}-quickgelu/{tag}"
    return name


def has_quick_gelu(tower: nn.Module) -> bool:
    return any(isinstance(module, QuickGELU) for module in tower.modules())


def _sizes(tower: Any, size: int) -> ViTSizes | None:
    """Describe a tower that our own ViT reproduces."""
    if type(tower) is not VisionTransformer or tower.pool_type != "tok":
        return None
    blocks = tower.transformer.resblocks
    attention, (up, activation, *_) = blocks[0].attn, blocks[0].mlp.children()
    sizes = ViTSizes(
        size,
        tower.conv1.kernel_size[0],
        up.in_features,
        up.out_features,
        len(blocks),
        attention.num_heads,
        tower.output_dim,
        has_quick_gelu(tower),
    )
    is_usual = tower.ln_post.eps == 1e-5 and getattr(activation, "approximate", "none") == "none"
    return sizes if is_usual and sizes.fits(tower.state_dict()) else None


def _load_clip(name: str, state: Mapping[str, Tensor] | None, is_tower_state: bool) -> Backbone:
    tag = None
    published: dict[str, Any] = {}
    if not name.startswith((HUB_PREFIX, LOCAL_PREFIX)):
        tag, published = _published_weights(name)
    name = full_name(name)
    with Unfilled():
        model = open_clip.create_model(
            open_clip_architecture(name),
            pretrained=tag if state is None else None,
            load_weights=state is None,
            require_pretrained=state is None,
            force_quick_gelu=published.get("quick_gelu", False),
            force_preprocess_cfg=published,
        )
    tower, config = model.visual, model.visual.preprocess_cfg
    if getattr(tower, "output_tokens", False):  # for a text decoder, such as CoCa's
        if not isinstance(tower, VisionTransformer):
            raise InputError(f"{name}'s image tower gives no vector for a whole picture")
        tower.output_tokens = False
    if is_tower_state:
        model = tower
    if state is not None:
        model.load_state_dict(state)
    size = _side(config["size"], name)
    framing = Framing(size, size, config["resize_mode"], config["interpolation"])
    inputs = framing, config["mean"], config["std"]
    return Backbone(name, *inputs, _sizes(tower, size), has_quick_gelu(tower), model.eval())


def _published_weights(name: str) -> tuple[str, dict[str, Any]]:
    """Return the second half of ``ARCHITECTURE/WEIGHTS``, and what open_clip knows of it."""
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
    return tag, published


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
    name = TIMM_PREFIX + timm_name
    return Backbone(name, framing, config["mean"], config["std"], None, False, model.eval())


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
