"""What every metric works on: hypotheses, each set against the references of its video."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, count, islice
from typing import NamedTuple, TypeAlias

import numpy as np

from onmt_clip4cap.metrics.ngrams import (
    Floats,
    Hashes,
    Integers,
    NgramCounts,
    count_ngrams,
    expand_ranges,
    hash_words,
    locate,
)
from onmt_clip4cap.metrics.tokenizer import tokenize_all


class Tokens(NamedTuple):
    """Captions cut at their spaces. Caption ``c`` is ``ids[bounds[c]:bounds[c + 1]]``.

    A token is nearly always one word. As in pycocoevalcap, "1 1/2" with a no-break space is one
    token of two words, and an empty caption is one token of none.
    """

    vocabulary: list[str]
    ids: Integers
    bounds: Integers


class Captions:
    """Tokenized captions, any number a video. What is derived from them is computed once.

    Args:
        by_video: For each video its captions, with single spaces between tokens.
    """

    def __init__(self, by_video: Sequence[Sequence[str]]) -> None:
        self.texts = list(chain.from_iterable(by_video))
        self.n_videos = len(by_video)
        self.bounds = _bounds(map(len, by_video))  # video v has captions bounds[v]:bounds[v + 1]
        self.video = np.repeat(np.arange(self.n_videos), np.diff(self.bounds))

    @classmethod
    def from_plain_text(cls, by_video: Collection[Sequence[str]]) -> "Captions":
        """Tokenize captions as pycocoevalcap would, given them in this order."""
        texts = iter(tokenize_all(list(chain.from_iterable(by_video))))
        return cls([list(islice(texts, len(captions))) for captions in by_video])

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def tokens(self) -> Tokens:
        numbers: defaultdict[str, int] = defaultdict(count().__next__)
        tokens = chain.from_iterable(text.split(" ") for text in self.texts)
        ids = np.fromiter(map(numbers.__getitem__, tokens), np.int64)
        return Tokens(list(numbers), ids, _bounds(text.count(" ") + 1 for text in self.texts))

    @cached_property
    def lengths(self) -> Integers:
        """``(n_captions,)`` how many words each caption has."""
        return np.diff(self._words[1])

    @cached_property
    def ngrams(self) -> list[NgramCounts]:
        return list(count_ngrams(self._words[0], self.lengths))

    @cached_property
    def _words(self) -> tuple[Hashes, Integers]:
        """All words end to end, and the captions' bounds among them."""
        vocabulary, ids, bounds = self.tokens
        words = [token.split() for token in vocabulary]
        first = _bounds(map(len, words))
        token, word = expand_ranges(first[ids], first[ids + 1])
        return hash_words(chain.from_iterable(words))[word], token.searchsorted(bounds)


class Matches(NamedTuple):
    """The n-grams of one order that hypotheses share with their references.

    Match ``m`` joins entry ``hypothesis[m]`` of one ``NgramCounts`` to ``reference[m]`` of another.
    """

    hypothesis: Integers
    reference: Integers


@dataclass(frozen=True, eq=False)
class Comparison:
    """Hypotheses and the references to score them against.

    Attributes:
        videos: For each video of ``hypotheses``, its index in ``references``. By default both
            hold the same videos in the same order.
        leave_one_out: Hypothesis ``i`` is not compared with reference ``i``.
    """

    hypotheses: Captions
    references: Captions
    videos: Integers | None = None
    leave_one_out: bool = False

    @classmethod
    def among(cls, candidates: Captions) -> "Comparison":
        """Compare each candidate with the other candidates for its video (equation 6)."""
        return cls(candidates, candidates, leave_one_out=True)

    @cached_property
    def n_references(self) -> Integers:
        """``(n_hypotheses,)`` how many references each hypothesis has."""
        first, end = self._reference_range
        return end - first - self.leave_one_out

    @cached_property
    def pairs(self) -> tuple[Integers, Integers]:
        """The hypothesis and the reference of every pair, sorted by hypothesis."""
        hypothesis, reference = expand_ranges(*self._reference_range)
        if self.leave_one_out:
            return hypothesis[hypothesis != reference], reference[hypothesis != reference]
        return hypothesis, reference

    @cached_property
    def matches(self) -> list[Matches]:
        """The shared n-grams of each order."""
        return list(map(self._match, self.hypotheses.ngrams, self.references.ngrams))

    def over_references(self, reduction: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Reduce one value for each of ``pairs`` to one for each hypothesis."""
        return reduction.reduceat(values, self.n_references.cumsum() - self.n_references)

    def texts(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Give each hypothesis with its references."""
        references = self.references.texts
        groups = np.split(self.pairs[1], self.n_references.cumsum()[:-1])
        for hypothesis, group in zip(self.hypotheses.texts, groups, strict=True):
            yield hypothesis, tuple(references[index] for index in group.tolist())

    @cached_property
    def _reference_range(self) -> tuple[Integers, Integers]:
        video = self.hypotheses.video
        if self.videos is not None:
            video = self.videos[video]
        return self.references.bounds[video], self.references.bounds[video + 1]

    def _match(self, ours: NgramCounts, theirs: NgramCounts) -> Matches:
        first, end = self._reference_range
        ngram = locate(ours.hashes, theirs.hashes)[ours.ngram]  # -1 has no entries
        hypothesis, reference = theirs.entries(ngram, first[ours.caption], end[ours.caption])
        if self.leave_one_out:
            return Matches(hypothesis[hypothesis != reference], reference[hypothesis != reference])
        return Matches(hypothesis, reference)


class Score(NamedTuple):
    """One metric's value for all hypotheses together, and ``(n_hypotheses,)`` for each.

    Attributes:
        counts: ``(n_counts, n_hypotheses)``, what the overall score sums over the hypotheses.
        from_counts: Turns ``(n_counts, n)`` such sums into ``(n,)`` overall scores.
    """

    overall: float
    each: Floats
    counts: Floats
    from_counts: Callable[[Floats], Floats]

    @classmethod
    def mean_of(cls, each: Floats) -> "Score":
        return cls(float(each.mean()), each, np.stack([each, np.ones_like(each)]), _mean)


def _mean(sums: Floats) -> Floats:
    return sums[0] / sums[1]


#: A metric gives its scores under pycocoevalcap's keys.
Metric: TypeAlias = Callable[[Comparison], dict[str, Score]]


def _bounds(sizes: Iterable[int]) -> Integers:
    return np.fromiter(accumulate(sizes, initial=0), np.int64)
