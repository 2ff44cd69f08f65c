"""CIDEr-D (Vedantam et al., 2015), which pycocoevalcap and papers call CIDEr."""

from collections.abc import Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.metrics.comparison import Captions, Comparison, Score
from onmt_clip4cap.metrics.ngrams import Floats, Hashes, Integers, NgramCounts, locate, starts_run

LENGTH_SIGMA = 6.0
SCALE = 10.0


@dataclass(frozen=True)
class WordWeights:
    """How rare each n-gram is among the videos of a corpus.

    Attributes:
        hashes: For each order, the sorted n-grams that occur for two videos or more. Any other
            n-gram weighs as much as one that occurs for a single video.
        frequencies: For each order, the number of videos that each of those occurs for.
    """

    hashes: list[Hashes]
    frequencies: list[Integers]
    n_videos: int

    @classmethod
    def from_corpus(cls, corpus: Captions) -> "WordWeights":
        if corpus.n_videos < 2:
            raise InputError(
                "CIDEr's word weights need a corpus: with one video every weight is 0. "
                "Give more videos, or leave cider out of the metrics"
            )
        hashes, frequencies = [], []
        for counts in corpus.ngrams:
            is_new = starts_run(counts.ngram) | starts_run(corpus.video[counts.caption])
            frequency = np.bincount(counts.ngram[is_new])
            hashes.append(counts.hashes[frequency > 1])
            frequencies.append(frequency[frequency > 1])
        return cls(hashes, frequencies, corpus.n_videos)

    def of(self, captions: Captions) -> Iterator[Floats]:
        """For each order, give the inverse document frequency of each entry of the counts."""
        orders = zip(captions.ngrams, self.hashes, self.frequencies, strict=True)
        for counts, hashes, frequencies in orders:
            frequency = np.append(frequencies, 1)[locate(counts.hashes, hashes)]
            yield np.log(self.n_videos / frequency)[counts.ngram]


class Cider:
    """Score by the cosine between TF-IDF vectors of n-grams, with weights from any corpus."""

    def __init__(self, weights: WordWeights) -> None:
        self.weights = weights
        self._vectors: WeakKeyDictionary[Captions, list[Floats]] = WeakKeyDictionary()

    def __call__(self, comparison: Comparison) -> dict[str, Score]:
        mean_similarity = np.mean(list(self._summed_similarities(comparison)), axis=0)
        return {"CIDEr": Score.mean_of(SCALE * mean_similarity / comparison.n_references)}

    def _summed_similarities(self, comparison: Comparison) -> Iterator[Floats]:
        """For each order, give each hypothesis's similarity summed over its references."""
        hypotheses, references = comparison.hypotheses, comparison.references
        our_units, their_units = self._unit_vectors(hypotheses), self._unit_vectors(references)
        for n, (i, j) in enumerate(comparison.matches):
            ours, theirs = hypotheses.ngrams[n], references.ngrams[n]
            hypothesis, reference = ours.caption[i], theirs.caption[j]
            # Repeating an n-gram more often than the reference does earns nothing.
            clipping = np.minimum(theirs.count[j] / ours.count[i], 1)
            length_gap = hypotheses.lengths[hypothesis] - references.lengths[reference]
            penalty = np.exp(length_gap**2 / (-2 * LENGTH_SIGMA**2))
            terms = clipping * our_units[n][i] * their_units[n][j] * penalty
            yield np.bincount(hypothesis, terms, len(hypotheses)).astype(float)

    def _unit_vectors(self, captions: Captions) -> list[Floats]:
        """For each order, give the entries of the captions' TF-IDF vectors, scaled to norm 1."""
        if captions not in self._vectors:
            weights = self.weights.of(captions)
            self._vectors[captions] = list(map(_normalised, captions.ngrams, weights))
        return self._vectors[captions]


def _normalised(counts: NgramCounts, weights: Floats) -> Floats:
    values = counts.count * weights
    norms = np.sqrt(np.bincount(counts.caption, values**2))
    return values / np.where(norms > 0, norms, 1)[counts.caption]
