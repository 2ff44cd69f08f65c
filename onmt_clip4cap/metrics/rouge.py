"""ROUGE-L (Lin, 2004), with pycocoevalcap's way of combining references."""

import numpy as np
from rapidfuzz.distance import LCSseq
from rapidfuzz.process import cpdist

from onmt_clip4cap.metrics.comparison import Captions, Comparison, Score
from onmt_clip4cap.metrics.ngrams import Integers

BETA = 1.2


class _Alphabet(dict[str, str]):
    """A character for each token, since strings compare faster than lists."""

    def __missing__(self, token: str) -> str:
        return self.setdefault(token, chr(len(self)))


def rouge(comparison: Comparison) -> dict[str, Score]:
    """Score by longest common subsequence: the F-measure of the best precision and best recall."""
    hypothesis, reference = comparison.pairs
    alphabet = _Alphabet()
    ours, our_lengths = _spelled(comparison.hypotheses, hypothesis, alphabet)
    theirs, their_lengths = _spelled(comparison.references, reference, alphabet)
    common = cpdist(ours, theirs, scorer=LCSseq.similarity)
    precision = comparison.over_references(np.maximum, common / our_lengths)
    recall = comparison.over_references(np.maximum, common / their_lengths)
    denominator = np.where(recall > 0, recall + BETA**2 * precision, 1)
    return {"ROUGE_L": Score.mean_of((1 + BETA**2) * precision * recall / denominator)}


def _spelled(
    captions: Captions, chosen: Integers, alphabet: _Alphabet
) -> tuple[list[str], Integers]:
    # For pycocoevalcap's ROUGE-L alone, "1 1/2" with its no-break space is one token, and so is
    # an empty caption.
    texts = ["".join(map(alphabet.__getitem__, text.split(" "))) for text in captions.texts]
    return [texts[index] for index in chosen.tolist()], np.array(list(map(len, texts)))[chosen]
