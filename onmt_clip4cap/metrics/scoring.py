"""Scoring one caption a video against references."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from zlib import crc32

import numpy as np

from onmt_clip4cap import __version__
from onmt_clip4cap.corpora.ids import check_same_videos
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.metrics.comparison import Captions, Comparison, Score
from onmt_clip4cap.metrics.names import SCORING_METRICS
from onmt_clip4cap.metrics.suite import MetricSuite


@dataclass(frozen=True)
class Scores:
    """One system's scores, under pycocoevalcap's keys and on its scale.

    Attributes:
        overall: The score of all videos together, for each key.
        per_video: For each video, its own score for each key.
        signature: What the scores depend on; compare them only where this is the same.
        n_empty: How many hypotheses have no word. They are scored like any other.
        by_key: The same scores as arrays, in the order of ``per_video``, for resampling.
        split: The videos' split, such as ``test`` or ``part of val``, if files tell it.
    """

    overall: dict[str, float]
    per_video: dict[str, dict[str, float]]
    signature: str
    n_empty: int
    by_key: dict[str, Score] = field(repr=False, compare=False)
    split: str = "unknown"


class Scorer:
    """Score any number of systems on one set of videos, doing the references' work once.

    Use it in a ``with`` block, which ends the Java processes of METEOR and SPICE.

    Args:
        references: For each video to score, its captions as plain text.
        metrics: Any of ``bleu``, ``meteor``, ``rouge``, ``cider`` and ``spice``.
    """

    def __init__(
        self, references: Mapping[str, Sequence[str]], metrics: Iterable[str] = SCORING_METRICS
    ) -> None:
        if not references:
            raise InputError("there is no video to score")
        if bare := [
            video for video, refs in references.items() if not refs or isinstance(refs, str)
        ]:
            raise InputError(f"each video needs a list of references; none for {listed(bare)}")
        self.videos = list(references)
        self._references = Captions.from_plain_text(references.values())
        self._suite = MetricSuite(metrics, corpus=self._references)
        self.signature = _signature(self._references)

    def score(self, hypotheses: Mapping[str, str]) -> Scores:
        """Score plain-text captions, exactly one for each video of the references."""
        check_same_videos(hypotheses, self.videos, "the hypotheses", "the references")
        captions = Captions.from_plain_text([[hypotheses[video]] for video in self.videos])
        scores = self._suite(Comparison(captions, self._references))
        rows = np.column_stack([score.each for score in scores.values()]).tolist()
        return Scores(
            overall={key: score.overall for key, score in scores.items()},
            per_video={
                video: dict(zip(scores, row, strict=True))
                for video, row in zip(self.videos, rows, strict=True)
            },
            signature=self.signature,
            n_empty=captions.texts.count(""),
            by_key=scores,
        )

    def close(self) -> None:
        self._suite.close()

    def __enter__(self) -> "Scorer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _signature(references: Captions) -> str:
    checksum = sum(map(crc32, map(str.encode, references.texts))) % 2**32  # in any order
    counts = f"videos:{references.n_videos}|refs:{len(references)}"
    return f"{counts}|checksum:{checksum:08x}|tok:ptb|version:{__version__}"
