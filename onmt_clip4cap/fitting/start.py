"""Choosing the weights to start from, and the image model that goes with them."""

import logging
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from onmt_clip4cap.corpora.cleaning import clean
from onmt_clip4cap.decoding.loading import LoadedModel, load_model
from onmt_clip4cap.decoding.recorded_encoder import load_image_model, sampling_of
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.backbones.loading import is_same_backbone
from onmt_clip4cap.extractors.encoder import VideoEncoder
from onmt_clip4cap.extractors.settings import Hardware
from onmt_clip4cap.starter import STARTER
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.writing import resolved
from onmt_clip4cap.training.checkpoints import target_tokens

logger = logging.getLogger(__name__)

LEAST_SHARE_KNOWN = 0.5  # of the captions' words, for them to be in the starter's language


@dataclass(frozen=True)
class Start:
    model: LoadedModel | None  # None is from scratch
    encoder: VideoEncoder
    is_english: bool

    def copied_into(self, folder: Path, if_under: Path) -> "Start":
        """Return a start whose file stays as it is when the files under a folder change."""
        if not (self.model and resolved(self.model.source).is_relative_to(resolved(if_under))):
            return self
        copy = shutil.copyfile(self.model.source, folder / "start.pt")
        return replace(self, model=replace(self.model, source=str(copy)))


def choose_start(
    wish: PathLike | None, backbone: str | None, captions: Iterable[str], hardware: Hardware
) -> Start:
    """Take ``"starter"``, ``"scratch"``, a checkpoint, or None for whichever suits the captions."""
    cpu = torch.device("cpu")
    starter = load_model(STARTER, cpu)
    assert starter.manifest
    known, usual = set(target_tokens(starter.fields)), starter.manifest.weights.backbone
    is_known = [word in known for caption in captions for word in clean(caption).split()]
    is_english = sum(is_known) >= LEAST_SHARE_KNOWN * len(is_known)
    is_other_backbone = bool(backbone and not is_same_backbone(backbone, usual))
    if wish == "starter" and is_other_backbone:
        raise InputError(f"the starter reads {usual}; leave out --backbone, or use --from scratch")
    if wish is None and (is_other_backbone or not is_english):
        reason = f"reads only {usual}" if is_other_backbone else "knows few of the captions' words"
        logger.info("The starter %s, so the model starts from scratch", reason)
        wish = "scratch"
    if wish == "scratch":
        encoder = VideoEncoder(backbone or usual, None, starter.manifest.sampling, hardware)
        return Start(None, encoder, is_english)
    model = starter if wish in (None, "starter") else load_model(Path(wish or ""), cpu)
    sampling = sampling_of(model, None, None, None)
    encoder = VideoEncoder(load_image_model(model, backbone), None, sampling, hardware)
    return Start(model, encoder, is_english)
