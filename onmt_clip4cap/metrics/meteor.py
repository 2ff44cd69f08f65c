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

_SEPARATOR = " ||| "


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
        return {"METEOR": Score(overall, np.array(each))}

    def close(self) -> None:
        self._java.close()

    def _ask_statistics(self, hypothesis: str, references: tuple[str, ...]) -> str:
        # Bars in a caption are text. The tokenizer has parted them, except inside an HTML tag.
        captions = [caption.replace("|||", " | | | ") for caption in (*references, hypothesis)]
        return self._java.ask(_SEPARATOR.join(["SCORE", *captions]), _numbers)[0]


def _numbers(line: str) -> str:
    return " ".join(str(float(number)) for number in line.split(" "))
