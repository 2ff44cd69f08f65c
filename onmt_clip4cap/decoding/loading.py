"""Loading one checkpoint, or an ensemble, for captioning."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onmt.decoders.ensemble import EnsembleModel
from onmt.models import NMTModel
from onmt.utils.parse import ArgumentParser
from torch import Tensor

from onmt_clip4cap.compute.devices import choose_inference_dtype
from onmt_clip4cap.corpora.ids import id_of_file
from onmt_clip4cap.decoding.style import Style
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.sampling import thinned
from onmt_clip4cap.features import common_manifest, read_features
from onmt_clip4cap.generation.consensus import Consensus
from onmt_clip4cap.generation.defaults import max_length_for
from onmt_clip4cap.generation.search import Search
from onmt_clip4cap.model.building import build_model
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.manifests import Manifest, check_same_origin
from onmt_clip4cap.training.checkpoints import Provenance, load_checkpoint, target_tokens


@dataclass(frozen=True)
class LoadedModel:
    """A model ready to caption, and what it expects of its features."""

    source: str
    model: NMTModel
    fields: dict[str, Any]
    opt: Namespace
    provenance: Provenance
    style: Style | None = None
    n_samples: int = 0  # that ``clip4cap caption`` chooses among by default

    @property
    def manifest(self) -> Manifest | None:
        return self.provenance.manifest

    def search(self, precision: str, max_length: int | None = None, **options: int) -> Search:
        """Return the search that ``onmt_translate`` would make when given only these options."""
        dtype = choose_inference_dtype(precision, next(self.model.parameters()).device)
        options["max_length"] = max_length or max_length_for(self.opt)
        return Search.with_defaults(self.model, self.fields, dtype, **options)

    def consensus(self, n_samples: int, **sampling: Any) -> Consensus:
        """Return what makes a translator choose among ``n_samples`` of this model's captions."""
        if self.provenance.word_weights is None:
            raise InputError(
                f"{self.source} has no word weights, which consensus needs; onmt_train stores "
                "them when it trains, or goes on training, on two videos or more"
            )
        return Consensus(n_samples, self.provenance.word_weights, **sampling)

    def check_origin(self, paths: Sequence[Path], override: str | None) -> None:
        """Refuse another image model's features and, given an option to name, leaked videos."""
        manifest = common_manifest(paths)
        check_same_origin(self.manifest, self.source, manifest, paths[0].parent)
        if override:
            for known in filter(None, [self.manifest, manifest]):
                known.weights.refuse_tuned_videos(map(id_of_file, paths), override)

    def read_video(self, path: PathLike) -> Tensor:
        """Read a video's features, with the frames that training would have taken."""
        return self.fit_video(read_features(path), path)

    def fit_video(self, features: np.ndarray, path: PathLike) -> Tensor:
        """Do the same for ``(n_frames, dim)`` features that were read from ``path``."""
        if features.shape[1] != self.opt.feat_vec_size:
            raise InputError(
                f"{path} has {features.shape[1]}-d features but {self.source} expects "
                f"{self.opt.feat_vec_size}; extract them with the image model used in training"
            )
        return torch.from_numpy(thinned(features, self.opt.max_frames))


def load_model(path: PathLike, device: torch.device) -> LoadedModel:
    checkpoint = load_checkpoint(path)
    opt = ArgumentParser.ckpt_model_opts(checkpoint["opt"])
    ArgumentParser.update_model_opts(opt)
    vars(opt).setdefault("max_frames", 0)
    if opt.model_type != "vec":
        raise InputError(f"{path} is a {opt.model_type} model; it cannot caption video features")
    try:
        model = build_model(opt, checkpoint["vocab"], checkpoint).float().to(device).eval()
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    extras = checkpoint.get("clip4cap", {})
    if not isinstance(n_samples := extras.get("consensus", 0), int):
        raise InputError(f"{path}'s record of its consensus is not a number")
    records = Provenance.of(checkpoint), Style.from_dict(extras.get("style"), path), n_samples
    return LoadedModel(str(path), model, checkpoint["vocab"], opt, *records)


def load_ensemble(
    paths: Sequence[PathLike], device: torch.device, mean_of_probabilities: bool = False
) -> LoadedModel:
    """Load models that will choose each token together; one path gives that model."""
    members = [load_model(path, device) for path in paths]
    first = members[0]
    if len(members) == 1:
        return first
    known = [member for member in members if member.manifest]
    for what, group, value in [
        ("vocabularies", members, lambda x: target_tokens(x.fields)),
        ("feature widths", members, lambda x: x.opt.feat_vec_size),
        ("values of -max_frames", members, lambda x: x.opt.max_frames),
        ("image models", known, lambda x: x.manifest.weights.digest),
    ]:
        for other in group:
            if value(other) != value(group[0]):
                raise InputError(
                    f"{group[0].source} and {other.source} have different {what}, so they cannot "
                    "decode together; translate with each, and combine them with clip4cap vote"
                )
    records = [member.provenance for member in members]
    provenance = Provenance(
        known[0].manifest if known else None,
        next((x.word_weights for x in records if x.word_weights), None),
        np.concatenate([x.trained_videos for x in records]),
        first.provenance.run,
    )
    ensemble = EnsembleModel([member.model for member in members], mean_of_probabilities).eval()
    return replace(first, model=ensemble, provenance=provenance)
