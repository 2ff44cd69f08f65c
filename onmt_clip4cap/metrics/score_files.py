"""Scoring a file of hypotheses against an annotation file, and settling which videos count."""

import logging
from collections.abc import Collection, Iterable
from pathlib import Path

from onmt_clip4cap.corpora import msrvtt, msvd
from onmt_clip4cap.corpora.annotations import read_references
from onmt_clip4cap.corpora.formats import read_corpus
from onmt_clip4cap.corpora.hypotheses import read_hypotheses
from onmt_clip4cap.corpora.lists import read_video_ids
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.metrics.names import SCORING_METRICS
from onmt_clip4cap.metrics.scoring import Scorer, Scores, check_all_in
from onmt_clip4cap.storage import PathLike

logger = logging.getLogger(__name__)

_STANDARD_SPLITS = (
    ("video", msrvtt.VAL_NUMBERS),
    ("video", msrvtt.TEST_NUMBERS),
    ("vid", msvd.VAL_NUMBERS),
    ("vid", msvd.TEST_NUMBERS),
)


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
            ``references`` or exactly one split, so that a result that lost some is noticed.
        partial: Score the videos that the hypotheses have, even if that is part of a split.
    """
    captions = read_hypotheses(hypotheses, None if videos is None else read_video_ids(videos))
    known = references_to_score(captions, hypotheses, references, bool(videos or partial))
    with Scorer(known, metrics) as scorer:
        scores = scorer.score(captions)
    if scores.n_empty:
        logger.warning("%s: %d of %d captions are empty", hypotheses, scores.n_empty, len(captions))
    return scores


def references_to_score(
    videos: Collection[str], source: object, path: PathLike, partial: bool
) -> dict[str, list[str]]:
    """Read the references of a system's videos, which unless ``partial`` are all or one split."""
    known = read_references(path, videos)
    check_all_in(videos, known, source, path)
    missing = [video for video in known if video not in videos]
    if missing and not (partial or _is_a_split(set(videos), known, Path(path))):
        raise InputError(
            f"{source} has captions for {len(videos)} of the {len(known)} videos in "
            f"{path} (not for {listed(missing, limit=5)}), and they are not a whole split; "
            "name the videos to score with --videos, or score just these with --partial"
        )
    return {video: known[video] for video in known if video in videos}


def references_of(videos: Collection[str], source: object, path: PathLike) -> dict[str, list[str]]:
    """Read the references of just these videos, from ``source``; refuse any that have none."""
    known = read_references(path, videos)
    check_all_in(videos, known, source, path)
    return {video: known[video] for video in videos}


def _is_a_split(videos: set[str], known: Collection[str], references: Path) -> bool:
    """Tell whether these are a standard split, by any of its ids, or one that the file marks."""
    other_ids = msrvtt.other_ids(videos) or msvd.other_ids(known, [references])
    for prefix, numbers in _STANDARD_SPLITS:
        if {f"{prefix}{number}" for number in numbers} in (videos, set(map(other_ids.get, videos))):
            return True
    labels = read_corpus(references).split_labels if references.is_file() else {}
    return any(
        videos == {video for video in labels if label in labels[video]}
        for label in labels.get(min(videos), ())
    )
