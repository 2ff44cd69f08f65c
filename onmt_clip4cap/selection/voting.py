"""The paper's ensemble (section 2.3): each video gets the caption that the others agree with."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from tqdm import tqdm

from onmt_clip4cap.corpora.ids import check_same_videos
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.metrics.comparison import Captions, Comparison
from onmt_clip4cap.metrics.names import METRIC_KEYS, VOTING_METRICS
from onmt_clip4cap.metrics.ngrams import Floats, Integers
from onmt_clip4cap.metrics.suite import MetricSuite
from onmt_clip4cap.metrics.tokenizer import tokenize

_TIE = 1e-9  # importance scores this close differ only by rounding
_PAIRS_AT_ONCE = 50_000  # keeps the tables of shared n-grams small


@dataclass(frozen=True)
class Vote:
    """A vote's result, and the reasons for it.

    Attributes:
        candidates: For each video, each system's caption as it was given.
        agreement: For each metric's key, ``(n_videos, n_systems)`` the score of a candidate with
            the other candidates as its references (equation 6).
    """

    candidates: dict[str, list[str]]
    agreement: dict[str, Floats]

    @cached_property
    def importance(self) -> Floats:
        """``(n_videos, n_systems)`` the metrics' mean, each over its best (equations 7, 8)."""
        scores = np.stack(list(self.agreement.values()))
        best = scores.max(axis=-1, keepdims=True)
        return (scores / np.where(best > 0, best, 1)).mean(axis=0)

    @cached_property
    def winners(self) -> Integers:
        """``(n_videos,)`` the most important candidate that is not blank; of equals, the first."""
        is_blank = [[not text.strip() for text in texts] for texts in self.candidates.values()]
        importance = np.where(is_blank, -1, self.importance)
        return (importance >= importance.max(axis=1, keepdims=True) - _TIE).argmax(axis=1)

    @property
    def hypotheses(self) -> dict[str, str]:
        """The winning caption of each video."""
        chosen = zip(self.candidates.items(), self.winners, strict=True)
        return {video: texts[winner] for (video, texts), winner in chosen}


def vote(systems: Sequence[Mapping[str, str]], metrics: Iterable[str] = VOTING_METRICS) -> Vote:
    """Choose for each video one of the systems' captions. No references are needed.

    Args:
        systems: For each system, its plain-text caption of each video. Ties go to the earliest.
        metrics: Any of ``bleu`` (BLEU-4), ``meteor``, ``rouge``, ``cider`` and ``spice``. CIDEr's
            word weights come from all systems' captions of all videos.
    """
    candidates = _candidates(systems)
    tokenize_once = cache(tokenize)
    tokenized = [list(map(tokenize_once, texts)) for texts in candidates.values()]
    pooled = Captions([list(dict.fromkeys(texts)) for texts in tokenized])
    block_size = max(1, _PAIRS_AT_ONCE // len(systems) ** 2)
    starts = range(0, len(tokenized), block_size)
    with closing(MetricSuite(metrics, corpus=pooled)) as suite:
        blocks = [
            _agreement(tokenized[start : start + block_size], suite)
            for start in tqdm(starts, desc="Voting", unit="block", delay=5, disable=None)
        ]
    return Vote(candidates, {key: np.vstack([block[key] for block in blocks]) for key in blocks[0]})


def _candidates(systems: Sequence[Mapping[str, str]]) -> dict[str, list[str]]:
    if len(systems) < 2:
        raise InputError(f"a vote needs the captions of two systems or more, not {len(systems)}")
    if not systems[0]:
        raise InputError("there is no video to vote on")
    for number, system in enumerate(systems[1:], start=2):
        check_same_videos(system, systems[0], f"system {number}", "system 1")
    return {video: [system[video] for system in systems] for video in systems[0]}


def _agreement(tokenized: list[list[str]], suite: MetricSuite) -> dict[str, Floats]:
    """Give each metric's ``(n_videos, n_systems)`` leave-one-out scores."""
    # Sorted, the scores cannot depend on the systems' order, and Java sees equal captions once.
    ordered = [sorted(texts) for texts in tokenized]
    places = [list(map(row.index, texts)) for row, texts in zip(ordered, tokenized, strict=True)]
    scores = suite(Comparison.among(Captions(ordered)))
    return {
        key: np.take_along_axis(scores[key].each.reshape(len(ordered), -1), np.array(places), 1)
        for key in map(METRIC_KEYS.__getitem__, suite.names)
    }
