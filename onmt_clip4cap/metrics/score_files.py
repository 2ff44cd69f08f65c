"""Scoring a file of hypotheses against an annotation file, and settling which videos count."""

import logging
from collections.abc import Iterable
from pathlib import Path

from onmt_clip4cap.corpora.annotations import read_references
from onmt_clip4cap.corpora.hypotheses import read_hypotheses
from onmt_clip4cap.corpora.lists import read_video_ids
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.files import PathLike
from onmt_clip4cap.metrics.names import SCORING_METRICS
from onmt_clip4cap.metrics.scoring import Scorer, Scores, check_all_in

logger = logging.getLogger(__name__)


def score_file(
    hypotheses: PathLike,
    references: PathLike,
    videos: PathLike | None = None,
    metrics: Iterable[str] = SCORING_METRICS,
    partial: bool = False,
) -> Scores:
    """Score a system's captions. References of videos that are not scored play no part.

    Args:
        hypotheses: A COCO result file, or a text file whose lines follow ``videos``.
        references: An annotation file.
        videos: A list of the videos to score. Without it, the hypotheses must cover all videos of
            ``references`` or whole splits of them, so that a result that lost some is noticed.
        partial: Score the videos that the hypotheses have, even if that is part of a split.
    """
    captions = read_listed_hypotheses(hypotheses, videos)
    if not captions:
        raise InputError(f"{hypotheses} holds no caption, so there is nothing to score")
    known = read_references(references)
    check_all_in(captions, known, hypotheses, references)
    if videos is None and not partial:
        check_all_in(known, captions, references, hypotheses)
    with Scorer({video: known[video] for video in known if video in captions}, metrics) as scorer:
        scores = scorer.score(captions)
    if scores.n_empty:
        logger.warning(
            "%d of the %d captions in %s are empty", scores.n_empty, len(captions), hypotheses
        )
    return scores


def read_listed_hypotheses(path: PathLike, videos: PathLike | None) -> dict[str, str]:
    """Read the captions of the videos in a list, in its order, or without a list all captions."""
    if videos is None:
        return read_hypotheses(path)
    ids = read_video_ids(videos)
    captions = read_hypotheses(path, ids)
    check_all_in(ids, captions, videos, path)
    return {video: captions[video] for video in ids}


def check_is_no_input(output: PathLike, inputs: Iterable[PathLike | None]) -> None:
    """Refuse to write over a file that the same command reads."""
    if Path(output).resolve() in {Path(path).resolve() for path in inputs if path}:
        raise InputError(f"{output} is one of the inputs; choose another name for the output")
