"""ROUGE-L (Lin, 2004), with pycocoevalcap's way of combining references."""

import numpy as np
from rapidfuzz.distance import LCSseq
from rapidfuzz.process import cpdist

from onmt_clip4cap.metrics.comparison import Captions, Comparison, Score
from onmt_clip4cap.metrics.ngrams import Integers

BETA = 1.2


def rouge(comparison: Comparison) -> dict[str, Score]:
    """Score by longest common subsequence: the F-measure of the best precision and best recall."""
    hypothesis, reference = comparison.pairs
    alphabet: dict[str, int] = {}  # strings compare faster than lists of tokens
    ours, our_lengths = _spelled(comparison.hypotheses, hypothesis, alphabet)
    theirs, their_lengths = _spelled(comparison.references, reference, alphabet)
    common = cpdist(ours, theirs, scorer=LCSseq.similarity)
    precision = comparison.over_references(np.maximum, common / our_lengths)
    recall = comparison.over_references(np.maximum, common / their_lengths)
    denominator = np.where(recall > 0, recall + BETA**2 * precision, 1)
    return {"ROUGE_L": Score.mean_of((1 + BETA**2) * precision * recall / denominator)}


def _spelled(
    captions: Captions, chosen: Integers, alphabet: dict[str, int]
) -> tuple[list[str], Integers]:
    """Give the chosen captions with a character for each token, and their lengths."""
    vocabulary, ids, bounds = captions.tokens
    codes = np.array([alphabet.setdefault(token, len(alphabet)) for token in vocabulary], "<u4")
    text = codes[ids].tobytes().decode("utf-32-le", "surrogatepass")
    spans = zip(bounds[chosen].tolist(), bounds[chosen + 1].tolist(), strict=True)
    return [text[start:end] for start, end in spans], np.diff(bounds)[chosen]
