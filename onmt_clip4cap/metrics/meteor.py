"""METEOR 1.5 (Denkowski and Lavie, 2014), computed by pycocoevalcap's jar in one Java process."""

from functools import lru_cache

import numpy as np

from onmt_clip4cap.metrics.comparison import Comparison, Score
from onmt_clip4cap.metrics.java import (
    REMEMBERED_ANSWERS,
    JavaProcess,
    java_version,
    pycocoevalcap_file,
)
from onmt_clip4cap.metrics.ngrams import Floats

_SEPARATOR = " ||| "
# METEOR's parameters for English, and its weights of exact, stem, synonym and paraphrase matches.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_MATCH_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])


class Meteor:
    """Score by aligned words, stems, synonyms and paraphrases. The overall score pools counts."""

    def __init__(self) -> None:
        java_version("METEOR")
        jar = str(pycocoevalcap_file("meteor/meteor-1.5.jar"))
        arguments = ["-Xmx2G", "-jar", jar, "-", "-", "-stdio", "-l", "en", "-norm"]
        self._java = JavaProcess("METEOR", arguments)
        self._statistics = lru_cache(REMEMBERED_ANSWERS)(self._ask_statistics)

    def __call__(self, comparison: Comparison) -> dict[str, Score]:
        statistics = [self._statistics(*texts) for texts in comparison.texts()]
        request = _SEPARATOR.join(["EVAL", *statistics])
        *each, overall = self._java.ask(request, float, n_lines=len(statistics) + 1)
        return {"METEOR": Score(overall, np.array(each), _counts(statistics), _from_counts)}

    def close(self) -> None:
        self._java.close()

    def _ask_statistics(self, hypothesis: str, references: tuple[str, ...]) -> str:
        # Bars in a caption are text. The tokenizer has parted them, except inside an HTML tag.
        captions = [caption.replace("|||", " | | | ") for caption in (*references, hypothesis)]
        return self._java.ask(_SEPARATOR.join(["SCORE", *captions]), _numbers)[0]


def _numbers(line: str) -> str:
    return " ".join(str(float(number)) for number in line.split(" "))


def _counts(statistics: list[str]) -> Floats:
    """Reduce the jar's statistics to those that resampling needs; pairs are (ours, theirs)."""
    columns = np.loadtxt(statistics, ndmin=2).T
    words, function_words, matches, (chunks,), matched = np.split(columns, [2, 4, 20, 21])
    content, function = np.tensordot(_MATCH_WEIGHTS, matches.reshape(4, 2, 2, -1), axes=1)
    is_verbatim = (matched == words).all(axis=0) & (chunks == 1)
    return np.vstack(
        [
            _DELTA * content + (1 - _DELTA) * function,
            _DELTA * (words - function_words) + (1 - _DELTA) * function_words,
            np.where(is_verbatim, 0, chunks),
            matched.mean(axis=0),
        ]
    )


def _from_counts(counts: Floats) -> Floats:
    with np.errstate(invalid="ignore"):  # no word matches: 0 / 0, which scores 0
        precision, recall = counts[:2] / counts[2:4]
        f_mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
        return np.nan_to_num(f_mean * (1 - _GAMMA * (counts[4] / counts[5]) ** _BETA))
