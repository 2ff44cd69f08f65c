"""How far scores, and differences between systems, depend on which videos were in the test set.

Intervals are percentile bootstrap intervals over videos (Koehn, 2004). P-values come from paired
approximate randomisation (Riezler and Maxwell, 2005), which unlike the bootstrap also holds for a
handful of videos. Each resample's score is computed from its own summed counts, so BLEU is corpus
BLEU throughout. CIDEr keeps the word weights of the whole test set. With fewer than about 30 videos
the intervals are too narrow.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from onmt_clip4cap.corpora.ids import check_same_videos
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.metrics.ngrams import Floats
from onmt_clip4cap.metrics.scoring import Scores

CONFIDENCE = 0.95
N_RESAMPLES = 5000
_DRAWS_AT_ONCE = 2**20
_ROUNDING = 1e-12  # differences this close to each other are ties


class Interval(NamedTuple):
    """A score and its 95% confidence interval, on pycocoevalcap's scale."""

    value: float
    low: float
    high: float


class Difference(NamedTuple):
    """One score minus another, its 95% confidence interval, and the two-sided p-value."""

    value: float
    low: float
    high: float
    p_value: float


class Bootstrap:
    """Resample the videos once, and answer for any system, or pair of systems, and metric.

    A system's figures depend neither on the other systems nor on the order of the videos::

        bootstrap = Bootstrap({"ours": scorer.score(ours), "stock": scorer.score(stock)})
        value, low, high = bootstrap.interval("ours", "CIDEr")
        gain, low, high, p_value = bootstrap.difference("ours", "stock", "Bleu_4")

    Args:
        systems: Each system's scores, all on the same videos.
    """

    def __init__(
        self, systems: Mapping[str, Scores], n_resamples: int = N_RESAMPLES, seed: int = 0
    ) -> None:
        if not systems or n_resamples < 1:
            raise InputError("a bootstrap needs at least one system and one resample")
        first = next(iter(systems))
        counts: dict[tuple[str, str], Floats] = {}
        for name, scores in systems.items():
            check_same_videos(scores.per_video, systems[first].per_video, name, first)
            order = np.argsort(list(scores.per_video))
            counts |= {(name, key): score.counts[:, order] for key, score in scores.by_key.items()}
        stacked = np.vstack(list(counts.values()))  # (all counts of all systems, n_videos)
        draws = _draws(stacked.shape[1], n_resamples, seed)
        sums = np.concatenate([stacked @ weights.swapaxes(1, 2) for weights in draws], axis=2)
        ends = np.cumsum([len(rows) for rows in counts.values()])[:-1]
        self._systems = systems
        # Each is (n_counts, n_resamples).
        self._resampled = dict(zip(counts, np.split(sums[0], ends), strict=True))
        self._swapped = dict(zip(counts, np.split(sums[1], ends), strict=True))

    def interval(self, system: str, key: str) -> Interval:
        """Give a system's score under one of pycocoevalcap's keys, with its interval."""
        value = self._systems[system].overall[key]
        return Interval(value, *_bounds(self._resampled_scores(system, key)))

    def difference(self, system: str, baseline: str, key: str) -> Difference:
        """Give how much ``system`` gains over ``baseline``, pairing the two video by video."""
        ours, theirs = self._systems[system].by_key[key], self._systems[baseline].by_key[key]
        value = ours.overall - theirs.overall
        resampled = self._resampled_scores(system, key) - self._resampled_scores(baseline, key)
        # Were the systems equally good, trading their captions for some videos would not matter.
        traded = self._swapped[baseline, key] - self._swapped[system, key]
        by_chance = ours.from_counts(ours.counts.sum(axis=1, keepdims=True) + traded)
        by_chance -= theirs.from_counts(theirs.counts.sum(axis=1, keepdims=True) - traded)
        n_as_large = np.count_nonzero(abs(by_chance) >= abs(value) - _ROUNDING)
        return Difference(value, *_bounds(resampled), float(n_as_large + 1) / (len(by_chance) + 1))

    def _resampled_scores(self, system: str, key: str) -> Floats:
        return self._systems[system].by_key[key].from_counts(self._resampled[system, key])


def _draws(n_videos: int, n_resamples: int, seed: int) -> Iterator[Floats]:
    """Give blocks of ``(2, n, n_videos)``: how often a video is drawn, and whether it is traded."""
    random = np.random.default_rng(seed)
    block = max(_DRAWS_AT_ONCE // n_videos, 1)
    for start in range(0, n_resamples, block):
        shape = min(block, n_resamples - start), n_videos
        weights = np.empty((2, *shape))
        weights[0] = [
            np.bincount(row, None, n_videos) for row in random.integers(0, n_videos, shape)
        ]
        weights[1] = random.integers(0, 2, shape, dtype=bool)
        yield weights


def _bounds(values: Floats) -> tuple[float, float]:
    low, high = np.quantile(values, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]).tolist()
    return low, high
