"""Validation: perplexity, caption metrics, and whether to stop early."""

import logging
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from onmt.models import NMTModel
from onmt.utils import Statistics, earlystopping

from onmt_clip4cap.compute.devices import mixed_precision
from onmt_clip4cap.generation.defaults import max_length_for
from onmt_clip4cap.generation.search import Search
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


@torch.no_grad()
def measure_loss(
    loss: Loss, examples: Examples, size: int, dtype: torch.dtype
) -> tuple[float, int, int]:
    """Return the summed loss, the number of tokens, and how many were predicted correctly."""
    captions_per_video = size if isinstance(loss, Clip4CapLoss) else 1
    captions = np.argsort(examples.video_of_caption, kind="stable")
    with mixed_precision(examples.device, dtype):
        batches = np.split(captions, range(size, len(captions), size))
        results = [loss(examples.batch(batch, captions_per_video)) for batch in batches]
    total, n_correct = (torch.stack(x).double().sum().item() for x in zip(*results, strict=True))
    return total, int(examples.tokens_per_caption.sum()), int(n_correct)


def perplexity(
    model: NMTModel, fields: dict[str, Any], opt: Namespace, corpus: Corpus, dtype: torch.dtype
) -> float:
    examples = Examples(corpus, Vocabulary(fields), opt, next(model.parameters()).device)
    loss = build_loss(model, fields, opt).to(examples.device).eval()
    return Statistics(*measure_loss(loss, examples, 256, dtype)).ppl()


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
        totals = measure_loss(loss.eval(), self._examples, self._opt.valid_batch_size, self._dtype)
        scores = self.scores(loss.model, fields)
        loss.train()
        return Validation(step, *totals, scores)

    def scores(self, model: NMTModel, fields: dict[str, Any]) -> dict[str, float]:
        if self._scorer is None:
            return {}
        search = Search.with_defaults(
            model, fields, self._dtype, max_length=max_length_for(self._opt)
        )
        captions = search.best_captions(self._examples.video_features())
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
