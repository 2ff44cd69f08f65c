"""From a video's features to its sentence, with a confidence and with alternatives."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
from torch import Tensor

from onmt_clip4cap.decoding.confidence import confidence
from onmt_clip4cap.decoding.loading import LoadedModel
from onmt_clip4cap.decoding.settings import check_candidates
from onmt_clip4cap.generation.defaults import BEAM_SIZE
from onmt_clip4cap.generation.stepping import Hypothesis


@dataclass(frozen=True)
class Description:
    """What a model says of a video.

    Attributes:
        caption: Empty if the video has nothing to see.
        confidence: From 0 to 1. Captions with a higher one are more often right.
        candidates: Different captions, as many as were asked for at most; ``caption`` is first.
    """

    caption: str = ""
    confidence: float = 0.0
    candidates: list[str] = field(default_factory=list)


Described = tuple[float, float, Description]  # a segment, with its start and end in seconds


def merge_repeats(segments: Iterable[Described]) -> Iterator[Described]:
    """Join neighbours that have the same caption, under the description of the surest."""
    for _, repeats in groupby(segments, key=lambda segment: segment[2].caption):
        starts, ends, descriptions = zip(*repeats, strict=True)
        yield starts[0], ends[-1], max(descriptions, key=lambda x: x.confidence)


class Describer:
    def __init__(self, model: LoadedModel, precision: str, consensus: int | None = None) -> None:
        self._model, self._style = model, model.style
        # With a style, an empty caption means that there is nothing to see.
        self._search = model.search(precision, min_length=1 if model.style else 0)
        if consensus := model.n_samples if consensus is None else consensus:
            self._search.consensus = model.consensus(consensus)

    def __call__(
        self, features: Sequence[np.ndarray], origin: str, n_candidates: int = 0
    ) -> list[Description]:
        """Describe videos, each ``(n_frames, dim)`` from ``origin``. One may have no frames."""
        check_candidates(n_candidates)
        videos = [self._model.fit_video(x, origin) for x in features if len(x)]
        # With a style, there must be others to turn to if the best caption stutters.
        best = self._search.best_hypotheses(videos, BEAM_SIZE if self._style else 1)
        # A search of their own, so that asking for candidates does not change the caption.
        others = self._search.best_hypotheses(videos, 2 * n_candidates) if n_candidates else best
        found = (self._describe(*x, n_candidates) for x in zip(videos, best, others, strict=True))
        return [next(found) if len(x) else Description() for x in features]

    def _describe(
        self, video: Tensor, best: list[Hypothesis], others: list[Hypothesis], n_candidates: int
    ) -> Description:
        chosen = min(best, key=self._stutters)  # the first that does not
        candidates = dict.fromkeys(map(self._text, [chosen, *sorted(others, key=self._stutters)]))
        sureness = confidence(self._search, video, chosen)
        return Description(self._text(chosen), sureness, [*candidates][:n_candidates])

    def _stutters(self, hypothesis: Hypothesis) -> bool:
        words = self._search.vocabulary.decode(hypothesis.token_ids)
        return bool(self._style and self._style.without_stutter(words) != words)

    def _text(self, hypothesis: Hypothesis) -> str:
        words = self._search.vocabulary.decode(hypothesis.token_ids)
        return self._style.sentence(self._style.without_stutter(words)) if self._style else words
