"""Files of tuned CLIP weights: our own, and CLIP4Clip's mean-pooling checkpoints."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from platformdirs import user_state_path
from torch import Tensor

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.backbones.backbone import Backbone
from onmt_clip4cap.extractors.backbones.loading import is_same_backbone, load_backbone, local_config
from onmt_clip4cap.extractors.backbones.presets import HUB_PREFIX, LOCAL_PREFIX, TIMM_PREFIX
from onmt_clip4cap.extractors.settings import DEFAULT_BACKBONE
from onmt_clip4cap.storage import PathLike, check_format_version
from onmt_clip4cap.storage.manifests import BackboneId
from onmt_clip4cap.storage.torch_files import load_torch_file
from onmt_clip4cap.storage.writing import resolved, written_aside

FORMAT_VERSION = 1

# The start of a key that only a CLIP4Clip variant with more than the two towers has.
_OTHER_VARIANTS = {
    "transformerClip.": "seqTransf",
    "lstm_visual.": "seqLSTM",
    "cross.": "tightTransf",
    "clip.visual.conv2.": "3D-patch",
}


def load_weights(name: str | None, vtm: PathLike | None) -> tuple[Backbone, BackboneId]:
    """Load a named backbone, a file of tuned weights or else the default, with its identity."""
    if vtm is None:
        backbone = load_backbone(name or DEFAULT_BACKBONE)
        return backbone, BackboneId(backbone.name, backbone.digest())
    content = read_tuned(vtm)
    if name is not None and not is_same_backbone(name, content["backbone"]):
        raise InputError(f"{vtm} was tuned from {content['backbone']}, not from {name}")
    if name is None and _names_a_repository(content["backbone"]):
        raise InputError(
            f"{vtm} needs the configuration in a repository of the model hub; if you trust it, "
            f"add --backbone {content['backbone']}"
        )
    try:
        backbone = load_backbone(name or content["backbone"], content["state_dict"])
    except InputError as error:
        raise InputError(f"{vtm}: {error}") from error
    tuned_on = None if content["tuned_on"] is None else tuple(content["tuned_on"])
    weights = BackboneId(backbone.name, backbone.digest(), Path(vtm).name, tuned_on)
    _remember_tuned(weights.digest, vtm)
    return backbone, weights


def _names_a_repository(name: str) -> bool:
    """Tell whether building this model fetches what the name, or a local folder, chooses."""
    if name.startswith(LOCAL_PREFIX):
        # Those three options name other models, and an escape could spell one of them.
        options = rb"hf_model_name|hf_tokenizer_name|timm_model_name|\\u"
        return bool(re.search(options, local_config(name)))
    return name.startswith(HUB_PREFIX)


def describe_tuned(backbone: Backbone, tuned_on: Iterable[str]) -> dict[str, Any]:
    """Return what a file of tuned weights holds."""
    return {
        "format_version": FORMAT_VERSION,
        "backbone": backbone.name,
        "tuned_on": sorted(tuned_on),
        "state_dict": backbone.model.state_dict(),
    }


def read_tuned(path: PathLike) -> dict[str, Any]:
    """Read and check either kind of file, into the form of :func:`describe_tuned`."""
    content = load_torch_file(path)
    if _is_state(content) and "clip.visual.conv1.weight" in content:
        content = _from_clip4clip(content, path)
    if isinstance(content, dict) and "tuned_on" in content:
        check_format_version(path, content.get("format_version"), FORMAT_VERSION)
    if not _is_tuned_clip(content):
        raise InputError(
            f"{path} holds neither weights from 'clip4cap vtm train' nor a CLIP4Clip checkpoint"
        )
    for key, tensor in content["state_dict"].items():
        if not tensor.sum(dtype=float).isfinite():
            raise InputError(f"{path} holds NaN or infinite values in {key}")
    return content


def _is_tuned_clip(content: object) -> bool:
    match content:
        case {"backbone": str(name), "tuned_on": list() | None as ids, "state_dict": dict(state)}:
            return (
                not name.startswith(TIMM_PREFIX)
                and all(isinstance(video_id, str) for video_id in ids or ())
                and _is_state(state)
            )
    return False


def _is_state(content: object) -> bool:
    return isinstance(content, dict) and all(
        isinstance(key, str)
        and isinstance(value, Tensor)
        and (value.layout, value.device.type) == (torch.strided, "cpu")
        and not (value.is_quantized or value.is_complex())
        for key, value in content.items()
    )


def _from_clip4clip(state: dict[str, Tensor], path: PathLike) -> dict[str, Any]:
    for prefix, variant in _OTHER_VARIANTS.items():
        if any(key.startswith(prefix) for key in state):
            raise InputError(
                f"{path} is CLIP4Clip's {variant} model, which CLIP's towers alone do not "
                "reproduce; only its mean-pooling (meanP) checkpoints can be used"
            )
    patch_size = state["clip.visual.conv1.weight"].shape[-1:].numel()
    return {
        "format_version": FORMAT_VERSION,
        "backbone": f"ViT-B-{patch_size}-quickgelu/openai",
        "tuned_on": None,  # the file does not say
        "state_dict": {key.removeprefix("clip."): tensor for key, tensor in state.items()},
    }


def _remember_tuned(digest: str, path: PathLike) -> None:
    """Note where the weights are. If the note cannot be written, they are asked for later.

    Features and checkpoints record only the weights' digest. They can so be given away without a
    private path, and a stranger's file has no say in which file is opened.
    """
    with suppress(OSError), written_aside(_note(digest)) as stream:
        stream.write(bytes(resolved(path)))


def recall_tuned(digest: str) -> Path | None:
    """Return the file that these weights were last loaded from, if it still exists."""
    if not (re.fullmatch("[0-9a-f]{64}", digest) and _note(digest).is_file()):
        return None
    path = Path(_note(digest).read_bytes().decode(errors="surrogateescape"))
    return path if path.is_file() else None


def _note(digest: str) -> Path:
    return user_state_path("onmt-clip4cap") / "tuned" / digest
