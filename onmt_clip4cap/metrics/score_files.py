"""Scoring a file of hypotheses against an annotation file, and settling which videos count."""

import logging
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from onmt_clip4cap.corpora import msrvtt_ids, msvd
from onmt_clip4cap.corpora.annotations import read_annotations, read_references
from onmt_clip4cap.corpora.columns import SPLIT_NAMES, plain
from onmt_clip4cap.corpora.corpus import Corpus
from onmt_clip4cap.corpora.hypotheses import read_hypotheses
from onmt_clip4cap.corpora.lists import read_video_ids
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.metrics.names import SCORING_METRICS
from onmt_clip4cap.metrics.scoring import Scorer, Scores, check_all_in
from onmt_clip4cap.storage import PathLike

logger = logging.getLogger(__name__)

_STANDARD_SPLITS = (
    ("val", "video", msrvtt_ids.VAL_NUMBERS),
    ("test", "video", msrvtt_ids.TEST_NUMBERS),
    ("val", "vid", msvd.VAL_NUMBERS),
    ("test", "vid", msvd.TEST_NUMBERS),
)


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
    captions = read_hypotheses(hypotheses, None if videos is None else read_video_ids(videos))
    known, split = _references_and_split(captions, hypotheses, references, bool(videos or partial))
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


def references_to_score(
    videos: Collection[str], source: object, path: PathLike, partial: bool
) -> dict[str, list[str]]:
    """Read the references of a system's videos, which unless ``partial`` are all or one split."""
    return _references_and_split(videos, source, path, partial)[0]


def _references_and_split(
    videos: Collection[str], source: object, path: PathLike, partial: bool
) -> tuple[dict[str, list[str]], str]:
    corpus = read_annotations(path, videos)
    known, scored = corpus.captions, set(videos)
    check_all_in(videos, known, source, path)
    splits = _marked_splits(corpus, Path(path))
    whole = next((name for name in splits if splits[name] == scored), None)
    whole = whole or _standard_split(scored, known, Path(path))
    missing = [video for video in known if video not in scored]
    if missing and not (partial or whole):
        raise InputError(
            f"{source} has captions for {len(videos)} of the {len(known)} videos in "
            f"{path} (not for {listed(missing, limit=5)}), and they are not a whole split; "
            "name the videos to score with --videos, or score just these with --partial"
        )
    split = whole or next(
        (f"part of {name}" for name in splits if splits[name] > scored), "unknown"
    )
    return {video: known[video] for video in known if video in scored}, split


def references_of(videos: Collection[str], source: object, path: PathLike) -> dict[str, list[str]]:
    """Read the references of just these videos, from ``source``; refuse any that have none."""
    known = read_references(path, videos)
    check_all_in(videos, known, source, path)
    return {video: known[video] for video in videos}


def _marked_splits(corpus: Corpus, path: Path) -> dict[str, set[str]]:
    """Give the videos of each split that a file marks or, as prepared ones are, is named for."""
    if (name := path.name.removesuffix(".refs.json")) in SPLIT_NAMES:
        return {SPLIT_NAMES[name]: set(corpus.captions)}
    splits: dict[str, set[str]] = {}
    for video, labels in corpus.split_labels.items():
        for label in sorted(labels):
            splits.setdefault(SPLIT_NAMES.get(plain(label), label), set()).add(video)
    return splits


def _standard_split(videos: set[str], known: Collection[str], references: Path) -> str | None:
    """Name the split of MSR-VTT or MSVD that these videos make up, by any of their ids."""
    other_ids = msrvtt_ids.other_ids(videos) or msvd.other_ids(known, [references])
    for name, prefix, numbers in _STANDARD_SPLITS:
        if {f"{prefix}{number}" for number in numbers} in (videos, set(map(other_ids.get, videos))):
            return name
    return None
