"""Leaving weak models out of a vote, by their validation scores."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.metrics.names import METRIC_KEYS
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.text import read_text


@dataclass(frozen=True)
class Shortlist:
    """The rule for which models take part in a vote.

    Attributes:
        rank_by: The metric whose validation score counts.
        min_ratio: A model is dropped if its score is under this share of the best model's.
        keep: At most this many models stay.
    """

    rank_by: str = "cider"
    min_ratio: float = 0.9
    keep: int | None = None

    def __post_init__(self) -> None:
        if self.rank_by not in METRIC_KEYS:
            raise InputError(f"--rank-by must be one of {', '.join(METRIC_KEYS)}")
        if not 0 <= self.min_ratio <= 1:
            raise InputError(f"--min-ratio must be from 0 to 1, not {self.min_ratio}")
        if self.keep is not None and self.keep < 2:
            raise InputError(f"--keep must be 2 or more for a vote, not {self.keep}")

    def choose(self, scores: Sequence[float]) -> list[int]:
        """Give the indices of the models that stay, best first."""
        ranked = sorted(range(len(scores)), key=lambda index: -scores[index])
        lowest = self.min_ratio * max(scores)
        return [index for index in ranked if scores[index] >= lowest][: self.keep]

    def read_score(self, path: PathLike) -> float:
        """Read the score that counts from a file that ``clip4cap score --json`` printed."""
        key = METRIC_KEYS[self.rank_by]
        text = read_text(path)
        try:
            score = float(json.loads(text)[key])
        except (ValueError, KeyError, TypeError):
            score = math.nan
        if not math.isfinite(score):
            raise InputError(f"{path} has no {key}; it should hold the output of 'score --json'")
        return score
