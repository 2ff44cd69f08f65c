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
    ours, our_lengths = _tokens(comparison.hypotheses, hypothesis)
    theirs, their_lengths = _tokens(comparison.references, reference)
    common = cpdist(ours, theirs, scorer=LCSseq.similarity)
    precision = comparison.over_references(np.maximum, common / our_lengths)
    recall = comparison.over_references(np.maximum, common / their_lengths)
    denominator = np.where(recall > 0, recall + BETA**2 * precision, 1)
    return {"ROUGE_L": Score.mean_of((1 + BETA**2) * precision * recall / denominator)}


def _tokens(captions: Captions, chosen: Integers) -> tuple[list[list[str]], Integers]:
    # Not captions.words: for pycocoevalcap's ROUGE-L alone, "1 1/2" with its no-break space is
    # one token, and so is an empty caption.
    tokens = [text.split(" ") for text in captions.texts]
    return [tokens[index] for index in chosen.tolist()], np.array(list(map(len, tokens)))[chosen]
