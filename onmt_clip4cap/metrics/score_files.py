"""Scoring a file of hypotheses against an annotation file, and settling which videos count."""

import logging
from collections.abc import Iterable
from dataclasses import replace

from onmt_clip4cap.corpora.hypotheses import read_systems
from onmt_clip4cap.corpora.references import references_to_score
from onmt_clip4cap.metrics.names import SCORING_METRICS
from onmt_clip4cap.metrics.scoring import Scorer, Scores
from onmt_clip4cap.storage import PathLike

logger = logging.getLogger(__name__)


def score_file(
    hypotheses: PathLike,
    references: PathLike,
    videos: PathLike | None = None,
    metrics: Iterable[str] | None = None,
    partial: bool = False,
) -> Scores:
    """Score a system's captions. References of videos that are not scored play no part.

    Args:
        hypotheses: A COCO result file, or a text file whose lines follow ``videos``.
        references: An annotation file.
        videos: A list of the videos to score. Without it, the hypotheses must cover all videos of
            ``references`` or exactly one split, so that a result that lost some is noticed.
        metrics: By default BLEU, ROUGE-L and, with two videos or more, CIDEr.
        partial: Score the videos that the hypotheses have, even if that is part of a split.
    """
    [captions] = read_systems([hypotheses], videos)
    known, split = references_to_score(captions, hypotheses, references, bool(videos or partial))
    with Scorer(known, default_metrics(len(known)) if metrics is None else metrics) as scorer:
        scores = replace(scorer.score(captions), split=split)
    if scores.n_empty:
        logger.warning("%s: %d of %d captions are empty", hypotheses, scores.n_empty, len(captions))
    return scores


def default_metrics(n_videos: int) -> list[str]:
    """Give the usual metrics, less the one that a single video cannot have."""
    if n_videos == 1:
        logger.warning("CIDEr is left out: with one video, every word's weight is 0")
    return [name for name in SCORING_METRICS if name != "cider" or n_videos > 1]
