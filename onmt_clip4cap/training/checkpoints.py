"""Checkpoints: OpenNMT-py's dictionary, with one more key for what captioning and resuming need."""

from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onmt.models import NMTModel
from torch import Tensor

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.feature_lists import check_same_origin
from onmt_clip4cap.features import Manifest
from onmt_clip4cap.host_pickles import allow_host_classes
from onmt_clip4cap.metrics.cider import WordWeights
from onmt_clip4cap.model.building import checkpoint_weights
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.outputs import CHECKPOINT, check_output
from onmt_clip4cap.storage.versions import check_format_version
from onmt_clip4cap.torch_files import load_torch_file
from onmt_clip4cap.training.model_size import check_model_size

FORMAT_VERSION = 1
Checkpoint = dict[str, Any]


def make_checkpoint(
    model: NMTModel,
    fields: dict[str, Any],
    opt: Namespace,
    provenance: dict[str, Any],
    optimizer_state: dict[str, Any],
) -> Checkpoint:
    weights = model.state_dict()
    return {
        "model": {name: x for name, x in weights.items() if not name.startswith("generator.")},
        "generator": model.generator.state_dict(),
        "vocab": fields,
        "opt": opt,
        "optim": optimizer_state,
        "clip4cap": provenance,
    }


def make_provenance(
    manifest: Manifest | None,
    word_weights: WordWeights | None,
    trained_videos: np.ndarray,
    run: Mapping[str, Any],
) -> dict[str, Any]:
    """Return a checkpoint's ``clip4cap`` entry, which the functions below read."""
    return {
        "format_version": FORMAT_VERSION,
        "features": manifest and manifest.to_dict(),
        "word_weights": word_weights and _as_tensors(word_weights),
        "trained_videos": torch.from_numpy(trained_videos),
        "run": dict(run),
    }


def load_checkpoint(path: PathLike) -> Checkpoint:
    """Load a checkpoint of ours or of stock OpenNMT-py, without running code from it."""
    allow_host_classes()
    checkpoint = load_torch_file(path)
    match checkpoint:
        case {"clip4cap": {"format_version": version}}:
            check_format_version(path, version, FORMAT_VERSION)
    if not isinstance(checkpoint, dict) or {"model", "generator", "vocab", "opt"} - set(checkpoint):
        raise InputError(f"{path} is not a checkpoint from onmt_train")
    check_model_size(checkpoint["opt"], checkpoint["vocab"], checkpoint_weights(checkpoint), path)
    if name := first_not_finite(checkpoint_weights(checkpoint)):
        raise InputError(f"{path} holds NaN or infinite weights in {name}")
    return checkpoint


def check_copy_output(
    output: PathLike, inputs: Iterable[PathLike | None], is_export: bool = False
) -> None:
    """Let a copy of checkpoints replace only a copy of its kind, never what a run saved."""
    check_output(output, inputs, [CHECKPOINT])
    if not (Path(output).is_file() and Path(output).stat().st_size):
        return
    with suppress(InputError):
        found = load_checkpoint(output)
        # An average has no optimizer either, but unlike an export it still names its data.
        if found.get("optim") is None and is_export == (vars(found["opt"]).get("data") is None):
            return
    raise InputError(
        f"{output} is not an earlier {'export' if is_export else 'copy'}, and would be lost; "
        "choose another name"
    )


def first_not_finite(weights: Mapping[str, Tensor]) -> str | None:
    return next((name for name, x in weights.items() if not x.float().sum().isfinite()), None)


def trained_on(checkpoint: Checkpoint) -> Manifest | None:
    """Return how the features that trained a checkpoint were made, if that is known."""
    content = checkpoint.get("clip4cap", {}).get("features")
    return content and Manifest.from_dict(content)


def trained_videos_of(checkpoint: Checkpoint) -> np.ndarray:
    """Return the digests of all videos that are known to have trained a checkpoint."""
    none = torch.zeros(0, dtype=torch.int64)
    return checkpoint.get("clip4cap", {}).get("trained_videos", none).numpy()


def run_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the ``id`` of a checkpoint's run and, as far as recorded, what the run was given."""
    if recorded := checkpoint.get("clip4cap", {}).get("run"):
        return recorded
    # Without a record, these options tell runs apart, since resuming never changes them.
    names = "seed", "encoder_type", "enc_layers", "dec_layers", "dec_rnn_size", "learning_rate"
    options = [vars(checkpoint["opt"]).get(name) for name in names]
    return {"id": f"{options} {len(target_tokens(checkpoint['vocab']))}"}


def steps_done(checkpoint: Checkpoint) -> int:
    """Return how many steps a checkpoint's optimizer has taken; 0 if it has none."""
    return (checkpoint.get("optim") or {}).get("training_step", 1) - 1


def word_weights_of(checkpoint: Checkpoint) -> WordWeights | None:
    """Return CIDEr's word weights from a checkpoint's training captions, if it has them."""
    content = checkpoint.get("clip4cap", {}).get("word_weights")
    return content and WordWeights(
        [x.numpy().view(np.uint64) for x in content["hashes"]],
        [x.numpy() for x in content["frequencies"]],
        content["n_videos"],
    )


def _as_tensors(weights: WordWeights) -> dict[str, Any]:
    return {
        "hashes": [torch.from_numpy(x.view(np.int64)) for x in weights.hashes],
        "frequencies": [torch.from_numpy(x).int() for x in weights.frequencies],
        "n_videos": weights.n_videos,
    }


def target_tokens(fields: dict[str, Any]) -> list[str]:
    return fields["tgt"].base_field.vocab.itos


def average_checkpoints(paths: Sequence[PathLike], fp32: bool = False) -> Checkpoint:
    """Average the weights of checkpoints of one model."""
    first = load_checkpoint(paths[0])
    # New tensors: adding in place would count tied weights twice.
    totals = {name: x.to(torch.float64, copy=True) for name, x in checkpoint_weights(first).items()}
    trained_videos = trained_videos_of(first)
    for path in paths[1:]:
        other = load_checkpoint(path)
        weights = checkpoint_weights(other)
        for name in totals | weights:
            shapes = [list(w[name].shape) if name in w else "absent" for w in (totals, weights)]
            if shapes[0] != shapes[1]:
                raise InputError(f"{name} is {shapes[0]} in {paths[0]} but {shapes[1]} in {path}")
        if target_tokens(other["vocab"]) != target_tokens(first["vocab"]):
            raise InputError(f"{paths[0]} and {path} have different vocabularies")
        check_same_origin(trained_on(first), paths[0], trained_on(other), path)
        for name, total in totals.items():
            total += weights[name]
        trained_videos = np.union1d(trained_videos, trained_videos_of(other))
    if "clip4cap" in first:
        first["clip4cap"]["trained_videos"] = torch.from_numpy(trained_videos)
    for part, prefix in [("model", ""), ("generator", "generator.")]:
        first[part] = {
            name: (totals[prefix + name] / len(paths)).to(torch.float32 if fp32 else x.dtype)
            for name, x in first[part].items()
        }
    return first | {"optim": None}
