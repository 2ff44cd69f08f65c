"""What a command asks a run to start from: nothing, its own checkpoint, or other weights."""

import hashlib
import logging
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from onmt.utils.parse import ArgumentParser

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.model.building import checkpoint_weights
from onmt_clip4cap.model.growth import grown_fields
from onmt_clip4cap.model.pretrained import Pretrained, read_bert, read_univl
from onmt_clip4cap.model.vocabulary import Vocabulary
from onmt_clip4cap.model.word_list import WordList
from onmt_clip4cap.storage.manifests import check_same_origin
from onmt_clip4cap.storage.runs import Start
from onmt_clip4cap.training.checkpoints import (
    Checkpoint,
    Provenance,
    load_checkpoint,
    steps_done,
    target_tokens,
)
from onmt_clip4cap.training.data import Data
from onmt_clip4cap.training.options import Options

logger = logging.getLogger(__name__)

_FROM_A_CHECKPOINT = "from a checkpoint"


@dataclass(frozen=True)
class Origin:
    start: Start
    fields: dict[str, Any]  # with every word that the run will know
    source: str = ""
    checkpoint: Checkpoint = field(default_factory=dict)
    pretrained: Pretrained | None = None  # which fills only parts of a fresh model
    lexicon: WordList | None = None  # for a fresh model

    @property
    def options(self) -> dict[str, Any]:
        if not self.checkpoint:
            return {}
        return vars(ArgumentParser.ckpt_model_opts(self.checkpoint["opt"]))

    @property
    def steps_done(self) -> int:
        return steps_done(self.checkpoint) if self.start is Start.RESUMED else 0

    @cached_property
    def description(self) -> str | None:
        """Identify the weights that the run began with, unless its checkpoint does not say."""
        if self.start is Start.RESUMED:
            return Provenance.of(self.checkpoint).run.get("starting weights")
        if self.start is Start.FRESH:
            weights = f"from {Path(self.source).name}" if self.pretrained else "at random"
            return f"{weights}, with {self.lexicon}" if self.lexicon else weights
        digest = hashlib.sha256()
        for tensor in checkpoint_weights(self.checkpoint).values():
            digest.update(tensor.detach().float().numpy().tobytes())
        return f"{_FROM_A_CHECKPOINT} ({digest.hexdigest()[:12]})"

    @property
    def began_with_weights(self) -> bool:
        return str(self.description).startswith(_FROM_A_CHECKPOINT)


def find_origin(given: Options, data: Data) -> Origin:
    """Tell how the run starts, and refuse weights that do not fit the data."""
    if not (source := given.get("train_from")):
        pretrained = _read_pretrained(given.get("init_univl"), given.get("init_bert"))
        if "lexicon" in given:
            if pretrained or given.get("decoder_type") != "clip4cap":
                raise InputError("-lexicon needs a clip4cap model that starts at random")
            lexicon = WordList.read(given["lexicon"])
            return Origin(Start.FRESH, lexicon.added_to(data.fields), lexicon=lexicon)
        if pretrained is None:
            return Origin(Start.FRESH, data.fields)
        pretrained.check_vocabulary(Vocabulary(data.fields))
        return Origin(Start.FRESH, data.fields, pretrained.source, pretrained=pretrained)
    checkpoint = load_checkpoint(source)
    if "lexicon" in given and not vars(checkpoint["opt"]).get("lexicon_size"):
        raise InputError(f"{source} was trained without a lexicon, and cannot be given one")
    if checkpoint["opt"].model_type != "vec":
        raise InputError(f"{source} is a {checkpoint['opt'].model_type} model, not a captioner")
    check_same_origin(Provenance.of(checkpoint).manifest, source, data.train.manifest, data.name)
    turns_self_critical = given.get("scst") and not vars(checkpoint["opt"]).get("scst")
    if steps_done(checkpoint) and given.get("reset_optim") != "all" and not turns_self_critical:
        if was_trained_on(checkpoint, data):
            return Origin(Start.RESUMED, checkpoint["vocab"], source, checkpoint)
        logger.info("%s was trained on other data, so this is a new run from its weights", source)
    fields = grown_fields(checkpoint["vocab"], data.fields, data.train.captions)
    return Origin(Start.FROM_WEIGHTS, fields, source, checkpoint)


def was_trained_on(checkpoint: Checkpoint, data: Data) -> bool:
    """Checkpoints of 0.2 and of stock OpenNMT-py tell only by their n-grams, or their words."""
    if recorded := Provenance.of(checkpoint).run.get("training data"):
        return recorded == data.description
    theirs, ours = Provenance.of(checkpoint).word_weights, data.word_weights
    if theirs and ours:
        pairs = zip(theirs.hashes + theirs.frequencies, ours.hashes + ours.frequencies, strict=True)
        return theirs.n_videos == ours.n_videos and all(np.array_equal(*x) for x in pairs)
    return target_tokens(checkpoint["vocab"]) == target_tokens(data.fields)


def _read_pretrained(univl: str | None, bert: str | None) -> Pretrained | None:
    if univl and bert:
        raise InputError("give -init_univl or -init_bert, not both")
    if univl:
        return read_univl(univl)
    return read_bert(bert) if bert else None
