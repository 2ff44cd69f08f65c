"""Scoring one caption a video against references."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from onmt_clip4cap import __version__
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.metrics.bleu import bleu
from onmt_clip4cap.metrics.cider import Cider, WordWeights
from onmt_clip4cap.metrics.comparison import Captions, Comparison, Metric
from onmt_clip4cap.metrics.rouge import rouge
from onmt_clip4cap.metrics.tokenizer import tokenize


@dataclass(frozen=True)
class Scores:
    overall: dict[str, float]
    per_video: dict[str, dict[str, float]]
    signature: str


class Scorer(ExitStack):
    def __init__(
        self,
        references: Mapping[str, Sequence[str]],
        metrics: Sequence[str] = ("bleu", "rouge", "cider"),
    ) -> None:
        super().__init__()
        self.videos = list(references)
        self._references = Captions([list(map(tokenize, refs)) for refs in references.values()])
        plain: dict[str, Metric] = {"bleu": bleu, "rouge": rouge}
        self._metrics = [
            plain.get(name) or Cider(WordWeights.from_corpus(self._references)) for name in metrics
        ]

    def score(self, hypotheses: Mapping[str, str]) -> Scores:
        if odd := hypotheses.keys() ^ set(self.videos):
            raise InputError(f"hypotheses and references differ in videos {listed(sorted(odd))}")
        captions = Captions([[tokenize(hypotheses[video])] for video in self.videos])
        comparison = Comparison(captions, self._references)
        scores = {key: s for metric in self._metrics for key, s in metric(comparison).items()}
        return Scores(
            {key: score.overall for key, score in scores.items()},
            {
                video: {key: float(score.each[i]) for key, score in scores.items()}
                for i, video in enumerate(self.videos)
            },
            f"videos:{len(self.videos)}|refs:{len(self._references)}|tok:ptb|version:{__version__}",
        )
