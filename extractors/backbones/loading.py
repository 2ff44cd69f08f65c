"""Loading an image model by name: a preset from its file, any other through open_clip or timm."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import safetensors.torch
from torch import Tensor

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.backbones.backbone import Backbone, tower_weights
from onmt_clip4cap.extractors.backbones.presets import LOCAL_PREFIX, PRESETS
from onmt_clip4cap.storage.hub import model_file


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

    def build() -> Backbone:
        from onmt_clip4cap.extractors.backbones.open_clip_timm import build_backbone

        with loading(name):
            return build_backbone(name, state, is_tower_state)

    if not (preset := PRESETS.get(name)):
        return build()
    with loading(name):
        state = safetensors.torch.load_file(model_file(*preset.file)) if state is None else state
        if not preset.sizes.fits(tower_weights(state)):
            return build()
    inputs, sizes = (preset.framing, preset.mean, preset.std), preset.sizes
    return Backbone(name, *inputs, sizes, sizes.has_quick_gelu, state, lambda: build().model)


def is_built_in(name: str) -> bool:
    """Tell whether open_clip or timm itself lists this model, and so decides what is downloaded."""
    if name in PRESETS:
        return True
    from onmt_clip4cap.extractors.backbones.open_clip_timm import is_listed

    return is_listed(name)


def is_same_backbone(name: str, recorded: str) -> bool:
    """Tell whether a name is another spelling of a recorded one, or its folder's new place."""
    if name == recorded:
        return True
    if name.startswith(LOCAL_PREFIX) and recorded.startswith(LOCAL_PREFIX):
        return local_config(recorded) in (b"", local_config(name))
    from onmt_clip4cap.extractors.backbones.open_clip_timm import full_name

    return full_name(name) == full_name(recorded)


def local_config(name: str) -> bytes:
    """Return the configuration in a ``local-dir:`` model's folder, or nothing if it has none."""
    path = Path(name.removeprefix(LOCAL_PREFIX), "open_clip_config.json")
    return path.read_bytes() if os.path.isfile(path) else b""  # noqa: PTH113 (it never raises)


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
