"""Validation: perplexity, caption metrics, and whether to stop early."""

import logging
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from onmt.models import NMTModel
from onmt.utils import Statistics, earlystopping
from torch import nn

from onmt_clip4cap.decoding.loading import LoadedModel, max_length_for
from onmt_clip4cap.decoding.translator import CaptionTranslator
from onmt_clip4cap.devices import mixed_precision
from onmt_clip4cap.metrics.names import METRIC_KEYS, SCORING_METRICS
from onmt_clip4cap.metrics.reward import dangling_share
from onmt_clip4cap.metrics.scoring import Scorer
from onmt_clip4cap.model.vocabulary import Vocabulary
from onmt_clip4cap.training.batches import Examples
from onmt_clip4cap.training.losses import Clip4CapLoss, Loss, build_loss
from onmt_clip4cap.training.shards import Corpus

logger = logging.getLogger(__name__)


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
    corpus = Corpus.of([video.numpy() for video in videos], captions)
    device = next(loaded.model.parameters()).device
    examples = Examples(corpus, Vocabulary(loaded.fields), loaded.opt, device)
    loss = build_loss(loaded.model, loaded.fields, loaded.opt).to(device).eval()
    with torch.no_grad(), mixed_precision(device, dtype):
        return Statistics(*measure_loss(loss, examples, batch_size)).ppl()


class Validator:
    """Captions the validation videos as ``onmt_translate`` would, and scores the result.

    Args:
        references: of each video, in order. Without any, only the loss is measured.
    """

    def __init__(
        self,
        examples: Examples,
        references: Mapping[str, Sequence[str]],
        opt: Namespace,
        dtype: torch.dtype,
    ):
        self._examples, self._opt, self._dtype = examples, opt, dtype
        self.n_scored = len(references)
        # With one video, every word weight of CIDEr would be 0.
        stand_ins = {"cider": "rouge"} if len(references) == 1 else {}
        self.criteria = [stand_ins.get(name, name) for name in opt.early_stopping_criteria]
        names = [*self.criteria, "cider", *SCORING_METRICS]
        metrics = [stand_ins.get(name, name) for name in names if name in METRIC_KEYS]
        self.metric = METRIC_KEYS[metrics[0]]  # which chooses the best checkpoint
        self._scorer = Scorer(references, metrics) if references else None
        if self._scorer:  # what scoring would refuse should stop the run now, not after an epoch
            self._scorer.score({video: texts[0] for video, texts in references.items()})

    def __call__(self, step: int, loss: Loss, fields: dict[str, Any]) -> Validation:
        loss.eval()
        with torch.no_grad(), mixed_precision(self._examples.device, self._dtype):
            totals = measure_loss(loss, self._examples, self._opt.valid_batch_size)
        scores = self.scores(loss.model, fields)
        loss.train()
        return Validation(step, *totals, scores)

    def scores(self, model: NMTModel, fields: dict[str, Any]) -> dict[str, float]:
        if self._scorer is None:
            return {}
        translator = CaptionTranslator.with_defaults(
            model, fields, self._dtype, max_length=max_length_for(self._opt)
        )
        captions = translator.best_captions(self._examples.video_features())
        scores = self._scorer.score(dict(zip(self._scorer.videos, captions, strict=True)))
        overall = {name: float(score) for name, score in scores.overall.items()}
        return overall | {"dangling": dangling_share(captions)}

    def close(self) -> None:
        if self._scorer:
            self._scorer.close()


def log_scores(scores: Mapping[str, float], step: int) -> None:
    table = ", ".join(f"{name} {100 * score:.2f}" for name, score in scores.items())
    logger.info("Validation scores (x100) at step %d: %s", step, table)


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
