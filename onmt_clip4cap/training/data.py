"""All that ``onmt_preprocess`` prepared for a run, and the digests that identify it."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.metrics.cider import WordWeights
from onmt_clip4cap.metrics.comparison import Captions
from onmt_clip4cap.model.vocabulary import Vocabulary
from onmt_clip4cap.training.shards import Corpus, join_corpora, load_corpus, load_fields, shard_name


@dataclass(frozen=True)
class Data:
    name: str  # -data
    fields: dict[str, Any]
    parts: list[Corpus]  # one for each of -data_ids
    valid: Corpus | None

    @classmethod
    def load(cls, name: str, corpus_ids: Sequence[str | None]) -> "Data":
        fields = load_fields(f"{name}.vocab.pt")
        parts = [_load_part(name, shard_name("train", corpus_id)) for corpus_id in corpus_ids]
        return cls(name, fields, parts, load_corpus(name, "valid"))

    @cached_property
    def train(self) -> Corpus:
        return join_corpora(self.parts, self.name)

    @cached_property
    def word_weights(self) -> WordWeights | None:
        references = self.train.captions_by_video()
        if len(references) < 2:
            return None
        return WordWeights.from_corpus(Captions.from_plain_text(references))

    @cached_property
    def description(self) -> str:
        """Words for a message, which change with any training caption, feature or token."""
        return describe(self.train, Vocabulary(self.fields).tokens)

    @property
    def feature_widths(self) -> set[int]:
        videos = self.train.features + (self.valid.features if self.valid else [])
        return {video.shape[1] for video in videos}


def describe(corpus: Corpus, *more: object) -> str:
    digest = hashlib.sha256(corpus.digests[corpus.video_of_caption].tobytes())
    digest.update(json.dumps([corpus.captions, *more]).encode())
    return f"of {len(corpus.features)} videos ({digest.hexdigest()[:12]})"


def _load_part(data: str, name: str) -> Corpus:
    if corpus := load_corpus(data, name):
        return corpus
    raise InputError(f"there is no {data}.{name}.0.pt; -data is onmt_preprocess's -save_data")
