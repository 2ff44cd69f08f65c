"""Finding the videos of a feature folder that match a description."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from onmt_clip4cap.corpora.ids import id_of_file
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.backbones.backbone import Backbone
from onmt_clip4cap.extractors.backbones.recorded import load_recorded
from onmt_clip4cap.extractors.backbones.tuned import load_weights
from onmt_clip4cap.extractors.vtm.loss import mean_pool
from onmt_clip4cap.extractors.vtm.matcher import Matcher
from onmt_clip4cap.extractors.vtm.settings import N_MATCHES
from onmt_clip4cap.features import read_features, read_manifest
from onmt_clip4cap.storage import PathLike


class Match(NamedTuple):
    """A video's id, and the cosine between its mean frame and the query."""

    video: str
    score: float


class VideoIndex:
    """Loads a feature folder and the model that made it once, and answers any number of queries.

    Args:
        folder: From ``clip4cap extract``.
        backbone: The image model, if the folder records none, or one that is not built in.
        vtm: The tuned weights that made the features, if they have moved.
    """

    def __init__(
        self, folder: PathLike, backbone: str | None = None, vtm: PathLike | None = None
    ) -> None:
        if not Path(folder).is_dir():
            raise InputError(f"{folder}: there is no such folder")
        files = sorted(x for x in Path(folder).glob("*.npy") if not x.name.startswith("._"))
        if not files:
            raise InputError(f"{folder} holds no .npy features; make them with clip4cap extract")
        # One short text takes the processor a few hundredths of a second.
        self._matcher = Matcher(
            _model_of(folder, backbone, vtm), torch.device("cpu"), torch.float32
        )
        self._ids = [id_of_file(file) for file in files]
        self._videos = torch.empty(len(files), self._matcher.embed_captions([""]).shape[1])
        for row, file in enumerate(tqdm(files, unit="video", disable=None, delay=2)):
            self._videos[row] = self._pooled(file)

    def search(self, query: str, top: int = N_MATCHES) -> list[Match]:
        """Return the ``top`` videos that match the query best, the best first."""
        if not query.strip():
            raise InputError("the query is empty")
        if top < 1:
            raise InputError(f"--top must be 1 or more, not {top}")
        scores = self._videos @ self._matcher.embed_captions([query])[0]
        best = scores.argsort(descending=True, stable=True)[:top]
        return [Match(self._ids[row], scores[row].item()) for row in best.tolist()]

    def _pooled(self, file: Path) -> Tensor:
        frames = torch.from_numpy(read_features(file))
        if frames.shape[1] != self._videos.shape[1]:
            raise InputError(
                f"{file} has {frames.shape[1]} values a frame, but {self._matcher.backbone.name} "
                f"gives {self._videos.shape[1]}"
            )
        return mean_pool(frames, torch.tensor([len(frames)]))[0]


def _model_of(folder: PathLike, backbone: str | None, vtm: PathLike | None) -> Backbone:
    if manifest := read_manifest(folder):
        return load_recorded(manifest.weights, str(folder), backbone, vtm)
    if backbone is None and vtm is None:
        raise InputError(
            f"{folder} does not record which image model made it; name it with --backbone or --vtm"
        )
    return load_weights(backbone, vtm)[0]
