"""A small, self-contained copy of a checkpoint, with nothing in it of the trainer's machine."""

import hashlib
import logging
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import PurePath
from typing import Any

import torch
from onmt import opts
from onmt.utils.parse import ArgumentParser
from torch import Tensor

from onmt_clip4cap.decoding.loading import load_model
from onmt_clip4cap.decoding.recorded_encoder import TOWER_KEY, load_image_model, sampling_of
from onmt_clip4cap.decoding.style import Style
from onmt_clip4cap.extractors.backbones.backbone import Backbone
from onmt_clip4cap.extractors.backbones.loading import load_backbone
from onmt_clip4cap.extractors.backbones.presets import LOCAL_PREFIX
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.manifests import Manifest
from onmt_clip4cap.storage.torch_files import save_torch_file
from onmt_clip4cap.training.checkpoints import FORMAT_VERSION, check_copy_output, load_checkpoint

logger = logging.getLogger(__name__)

MACHINE_OPTIONS = ("gpuid", "gpu_ranks", "world_size", "master_port", "src_vocab")


def export(
    checkpoint: PathLike,
    output: PathLike,
    backbone: str | None = None,
    vtm: PathLike | None = None,
    frames_per_second: float | None = None,
    max_frames: int | None = None,
    fp32: bool = False,
    frames: int | None = None,
    style: Style | None = None,
    consensus: int | None = None,
) -> None:
    """Copy a checkpoint without its optimizer and private paths, and with its tuned CLIP, if any.

    Args:
        backbone: The image model to record in a checkpoint that has none.
        vtm: The tuned weights that made the features, if they have moved or are not recorded.
        frames_per_second: The rate to record, in place of the checkpoint's.
        max_frames: The limit to record, in place of the checkpoint's.
        fp32: Do not round the weights to 16 bits.
        frames: Record the middles of this many equal parts as the sampling.
        style: How ``clip4cap caption`` is to write the copy's sentences.
        consensus: Among how many samples it is to choose by default; 0 is beam search.
    """
    check_copy_output(output, [checkpoint, vtm], is_export=True)
    model = load_model(checkpoint, torch.device("cpu"))
    content = load_checkpoint(checkpoint)
    packer = _Packer(torch.float32 if fp32 else torch.float16)
    extras = {"format_version": FORMAT_VERSION, **content.get("clip4cap", {})}
    if style:
        extras["style"] = asdict(style)
    if consensus is not None:
        extras["consensus"] = consensus and model.consensus(consensus).n_samples
    weights = model.manifest.weights if model.manifest else None
    if backbone or vtm or (weights and weights.vtm):
        image_model, weights = load_image_model(model, backbone, vtm)
        if weights.vtm:
            extras[TOWER_KEY] = _embedded(image_model, packer)
    if weights:
        weights = replace(weights, backbone=_without_folders(weights.backbone))
        sampling = sampling_of(model, frames_per_second, max_frames, frames)
        precisions = model.manifest.precisions if model.manifest else ()
        extras["features"] = Manifest(weights, sampling, precisions).to_dict()
    else:
        logger.warning(
            "%s does not record its image model, so clip4cap caption will ask for it; "
            "record it with --backbone",
            checkpoint,
        )
    for _, field in content["vocab"]["tgt"]:
        field.vocab.freqs.clear()  # which also lists the words too rare for the vocabulary
    exported = {
        "model": packer(content["model"]),
        "generator": packer(content["generator"]),
        "vocab": content["vocab"],
        "opt": _public_options(content["opt"]),
        "optim": None,
        "clip4cap": extras,
    }
    save_torch_file(exported, output)


class _Packer:
    """Rounds weights, and makes equal ones one tensor, which ``torch.save`` stores once."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._seen: dict[object, Tensor] = {}

    def __call__(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: self._pack(tensor.detach()) for name, tensor in weights.items()}

    def _pack(self, tensor: Tensor) -> Tensor:
        if tensor.is_floating_point():
            rounded = tensor.to(self._dtype)
            tensor = rounded if rounded.isfinite().all() else tensor.float()
        # A copy, since a view would bring all of its storage along.
        tensor = tensor.clone(memory_format=torch.contiguous_format)
        key = tensor.shape, tensor.dtype, hashlib.sha256(tensor.numpy().tobytes()).digest()
        return self._seen.setdefault(key, tensor)


def _embedded(image_model: Backbone, packer: _Packer) -> dict[str, Any]:
    """Rounding changes the digest. The manifest keeps the old one, which feature folders have."""
    state = packer(image_model.image_weights)
    rounded = load_backbone(image_model.name, state, is_tower_state=True)
    return {"state_dict": state, "digest": rounded.digest()}


def _without_folders(backbone: str) -> str:
    if not backbone.startswith(LOCAL_PREFIX):
        return backbone
    return LOCAL_PREFIX + PurePath(backbone.removeprefix(LOCAL_PREFIX)).name


def _public_options(opt: Namespace) -> Namespace:
    """Keep the model's options, numbers and fixed choices. Other text goes back to its default."""
    parser = ArgumentParser()
    opts.model_opts(parser)
    kept = {action.dest for action in parser._actions}
    opts.train_opts(parser)
    kept |= {action.dest for action in parser._actions if action.choices}
    public = {}
    for name, value in vars(opt).items():
        values = value if isinstance(value, list) else [value]
        is_public = name in kept or all(isinstance(x, int | float | None) for x in values)
        public[name] = (
            value if is_public and name not in MACHINE_OPTIONS else parser.get_default(name)
        )
    return Namespace(**public)
