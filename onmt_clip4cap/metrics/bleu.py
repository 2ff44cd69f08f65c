"""BLEU-1 to BLEU-4 (Papineni et al., 2002), smoothed as in pycocoevalcap."""

import numpy as np

from onmt_clip4cap.metrics.comparison import Comparison, Matches, Score
from onmt_clip4cap.metrics.ngrams import MAX_ORDER, Floats, Integers, NgramCounts

ORDERS = np.arange(1, MAX_ORDER + 1)


def bleu(comparison: Comparison) -> dict[str, Score]:
    """Score by clipped n-gram precision. The overall score pools counts; it is not a mean."""
    hypotheses, references = comparison.hypotheses, comparison.references
    correct = np.array(
        list(map(_clipped_counts, hypotheses.ngrams, references.ngrams, comparison.matches))
    )  # (MAX_ORDER, n_hypotheses)
    proposed = np.maximum(hypotheses.lengths - ORDERS[:, None] + 1, 0)
    lengths = hypotheses.lengths, _closest_reference_lengths(comparison)
    return {f"Bleu_{n}": _score(np.vstack([*lengths, correct[:n], proposed[:n]])) for n in ORDERS}


def _score(counts: Floats) -> Score:
    overall = _from_counts(counts.sum(axis=1, keepdims=True)).item()
    return Score(overall, _from_counts(counts), counts, _from_counts)


def _clipped_counts(ours: NgramCounts, theirs: NgramCounts, matches: Matches) -> np.ndarray:
    """Count each hypothesis's n-grams, each at most as often as any one reference holds it."""
    most = np.zeros_like(ours.count)
    np.maximum.at(most, matches.hypothesis, theirs.count[matches.reference])
    return np.bincount(ours.caption, np.minimum(ours.count, most), ours.n_captions)


def _closest_reference_lengths(comparison: Comparison) -> Integers:
    hypothesis, reference = comparison.pairs
    lengths = comparison.hypotheses.lengths
    excess = comparison.references.lengths[reference] - lengths[hypothesis]
    # Twice the distance, plus 1 for a longer reference: of two equally close, the shorter wins.
    rank = comparison.over_references(np.minimum, 2 * abs(excess) + (excess > 0))
    distance, is_longer = np.divmod(rank, 2)
    return lengths + np.where(is_longer, distance, -distance)


def _from_counts(counts: Floats) -> Floats:
    length, reference_length = counts[:2]
    correct, proposed = np.split(counts[2:], 2)  # each (order, n_hypotheses)
    mean_precision = _ratio(correct, proposed).prod(axis=0) ** (1 / len(correct))
    brevity_penalty = np.exp(np.minimum(1 - 1 / _ratio(length, reference_length), 0))
    return mean_precision * brevity_penalty


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> Floats:
    return (numerator + 1e-15) / (denominator + 1e-9)
