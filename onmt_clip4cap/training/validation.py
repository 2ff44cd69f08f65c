"""Validation: perplexity, caption metrics, and whether to stop early."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from onmt.utils import Statistics, earlystopping
from torch import nn

from onmt_clip4cap.decoding.loading import LoadedModel
from onmt_clip4cap.decoding.translator import CaptionTranslator
from onmt_clip4cap.devices import mixed_precision
from onmt_clip4cap.metrics.names import METRIC_KEYS
from onmt_clip4cap.metrics.reward import dangling_share
from onmt_clip4cap.metrics.scoring import Scorer
from onmt_clip4cap.model.vocabulary import Vocabulary
from onmt_clip4cap.training.batches import Examples
from onmt_clip4cap.training.losses import Clip4CapLoss, build_loss
from onmt_clip4cap.training.shards import Corpus


class Validation(Statistics):
    """The result of one validation: OpenNMT-py's statistics, and caption scores if any."""

    def __init__(
        self, step: int, loss: float, n_words: int, n_correct: int, scores: Mapping[str, float]
    ):
        super().__init__(loss, n_words, n_correct)
        self.step = step
        self.scores = dict(scores)

    def arguments(self) -> tuple:
        """Return plain values from which to make this again."""
        return self.step, self.loss, self.n_words, self.n_correct, self.scores


def measure_loss(loss: nn.Module, examples: Examples, batch_size: int) -> tuple[float, int, int]:
    """Return the summed loss, the number of tokens, and how many were predicted correctly."""
    captions_per_video = batch_size if isinstance(loss, Clip4CapLoss) else 1
    captions = np.argsort(examples.video_of_caption, kind="stable")
    results = [
        loss(examples.batch(captions[first : first + batch_size], captions_per_video))
        for first in range(0, len(captions), batch_size)
    ]
    total, n_correct = (torch.stack(x).double().sum().item() for x in zip(*results, strict=True))
    return total, int(examples.tokens_per_caption.sum()), int(n_correct)


def perplexity(
    loaded: LoadedModel,
    videos: Sequence[torch.Tensor],
    captions: Sequence[Sequence[str]],
    dtype: torch.dtype,
    batch_size: int = 256,
) -> float:
    """Return a model's perplexity on each video's captions."""
    corpus = Corpus(
        [caption for of_video in captions for caption in of_video],
        np.repeat(np.arange(len(videos)), [len(of_video) for of_video in captions]),
        [video.numpy() for video in videos],
        video_ids=[],
    )
    device = next(loaded.model.parameters()).device
    examples = Examples(corpus, Vocabulary(loaded.fields), loaded.opt, device)
    loss = build_loss(loaded.model, loaded.fields, loaded.opt).to(device).eval()
    with torch.no_grad(), mixed_precision(device, dtype):
        return Statistics(*measure_loss(loss, examples, batch_size)).ppl()


@dataclass(frozen=True)
class CaptionScoring:
    """Captions the validation videos as ``onmt_translate`` would, and scores the result."""

    make_translator: Callable[[], CaptionTranslator]
    scorer: Scorer
    video_ids: Sequence[str]
    examples: Examples

    def __call__(self) -> dict[str, float]:
        captions = self.make_translator().best_captions(self.examples.video_features())
        scores = self.scorer.score(dict(zip(self.video_ids, captions, strict=True)))
        overall = {name: float(score) for name, score in scores.overall.items()}
        return overall | {"dangling": dangling_share(captions)}


class _CaptionCriterion(earlystopping.Scorer):
    def __init__(self, name: str):
        super().__init__(-torch.inf, name)

    def is_improving(self, validation: Validation) -> bool:
        return self._caller(validation) > self.best_score

    def is_decreasing(self, validation: Validation) -> bool:
        return not self.is_improving(validation)

    def _caller(self, validation: Validation) -> float:
        return validation.scores.get(self.name, -torch.inf)


def build_early_stopping(patience: int, criteria: Sequence[str]) -> earlystopping.EarlyStopping:
    """Build OpenNMT-py's early stopping, with caption metrics among its criteria."""
    scorers = [
        _CaptionCriterion(METRIC_KEYS[name])
        if name in METRIC_KEYS
        else earlystopping.SCORER_BUILDER[name]()
        for name in criteria
    ]
    return earlystopping.EarlyStopping(patience, scorers)
