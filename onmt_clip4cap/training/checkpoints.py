"""Checkpoints: OpenNMT-py's dictionary, with one more key for what captioning and resuming need."""

from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onmt.models import NMTModel
from torch import Tensor

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.metrics.cider import WordWeights
from onmt_clip4cap.model.building import checkpoint_weights
from onmt_clip4cap.storage import PathLike, check_format_version
from onmt_clip4cap.storage.host_pickles import allow_host_classes
from onmt_clip4cap.storage.manifests import Manifest, check_same_origin
from onmt_clip4cap.storage.outputs import CHECKPOINT, check_output
from onmt_clip4cap.storage.torch_files import load_torch_file

FORMAT_VERSION = 1
Checkpoint = dict[str, Any]


@dataclass(frozen=True)
class Provenance:
    """What a checkpoint was trained on, and by which run: its ``clip4cap`` entry."""

    manifest: Manifest | None  # how the features were made, if that is known
    word_weights: WordWeights | None  # CIDEr's, from the training captions
    trained_videos: np.ndarray  # the digests of their features
    run: Mapping[str, Any]  # its ``id`` and, as far as recorded, its data and start

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Provenance":
        entry = checkpoint.get("clip4cap", {})
        if words := entry.get("word_weights"):
            hashes = [x.numpy().view(np.uint64) for x in words["hashes"]]
            words = WordWeights(
                hashes, [x.numpy() for x in words["frequencies"]], words["n_videos"]
            )
        videos = entry.get("trained_videos", torch.zeros(0, dtype=torch.int64)).numpy()
        # Without a record, these options tell runs apart, since resuming never changes them.
        names = "seed encoder_type enc_layers dec_layers dec_rnn_size vocab_size learning_rate"
        options = [getattr(checkpoint.get("opt"), name, None) for name in names.split()]
        manifest = Manifest.from_dict(entry["features"]) if entry.get("features") else None
        return cls(manifest, words, videos, entry.get("run") or {"id": str(options)})

    def to_dict(self) -> dict[str, Any]:
        words = self.word_weights and {
            "hashes": [torch.from_numpy(x.view(np.int64)) for x in self.word_weights.hashes],
            "frequencies": [torch.from_numpy(x).int() for x in self.word_weights.frequencies],
            "n_videos": self.word_weights.n_videos,
        }
        return {
            "format_version": FORMAT_VERSION,
            "features": self.manifest and self.manifest.to_dict(),
            "word_weights": words,
            "trained_videos": torch.from_numpy(self.trained_videos),
            "run": dict(self.run),
        }


def make_checkpoint(
    model: NMTModel,
    fields: dict[str, Any],
    opt: Namespace,
    provenance: Provenance,
    optimizer_state: dict[str, Any],
) -> Checkpoint:
    weights = model.state_dict()
    return {
        "model": {name: x for name, x in weights.items() if not name.startswith("generator.")},
        "generator": model.generator.state_dict(),
        "vocab": fields,
        "opt": opt,
        "optim": optimizer_state,
        "clip4cap": provenance.to_dict(),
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


def steps_done(checkpoint: Checkpoint) -> int:
    """Return how many steps a checkpoint's optimizer has taken; 0 if it has none."""
    return (checkpoint.get("optim") or {}).get("training_step", 1) - 1


def target_tokens(fields: dict[str, Any]) -> list[str]:
    return fields["tgt"].base_field.vocab.itos


def average_checkpoints(paths: Sequence[PathLike], fp32: bool = False) -> Checkpoint:
    """Average the weights of checkpoints of one model."""
    first = load_checkpoint(paths[0])
    # New tensors: adding in place would count tied weights twice.
    totals = {name: x.to(torch.float64, copy=True) for name, x in checkpoint_weights(first).items()}
    ours = Provenance.of(first)
    for path in paths[1:]:
        other = load_checkpoint(path)
        weights = checkpoint_weights(other)
        for name in totals | weights:
            shapes = [list(w[name].shape) if name in w else "absent" for w in (totals, weights)]
            if shapes[0] != shapes[1]:
                raise InputError(f"{name} is {shapes[0]} in {paths[0]} but {shapes[1]} in {path}")
        if target_tokens(other["vocab"]) != target_tokens(first["vocab"]):
            raise InputError(f"{paths[0]} and {path} have different vocabularies")
        theirs = Provenance.of(other)
        check_same_origin(ours.manifest, paths[0], theirs.manifest, path)
        for name, total in totals.items():
            total += weights[name]
        ours = replace(ours, trained_videos=np.union1d(ours.trained_videos, theirs.trained_videos))
    for part, prefix in [("model", ""), ("generator", "generator.")]:
        first[part] = {
            name: (totals[prefix + name] / len(paths)).to(torch.float32 if fp32 else x.dtype)
            for name, x in first[part].items()
        }
    return first | {"optim": None, "clip4cap": first.get("clip4cap", {}) | ours.to_dict()}
