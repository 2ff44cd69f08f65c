"""Settling which videos are scored, and finding their references."""

from collections.abc import Collection
from pathlib import Path

from onmt_clip4cap.corpora import msrvtt_ids, msvd
from onmt_clip4cap.corpora.annotations import other_ids, read_annotations, read_references
from onmt_clip4cap.corpora.columns import SPLIT_NAMES, plain
from onmt_clip4cap.corpora.ids import check_all_in
from onmt_clip4cap.corpora.tables import Annotations
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.storage import PathLike

_STANDARD_SPLITS = (
    ("val", "video", msrvtt_ids.VAL_NUMBERS),
    ("test", "video", msrvtt_ids.TEST_NUMBERS),
    ("val", "vid", msvd.VAL_NUMBERS),
    ("test", "vid", msvd.TEST_NUMBERS),
)


def references_to_score(
    videos: Collection[str], source: object, path: PathLike, partial: bool
) -> tuple[dict[str, list[str]], str]:
    """Read the references of videos that unless ``partial`` are all or one split, and name it."""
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


def _marked_splits(corpus: Annotations, path: Path) -> dict[str, set[str]]:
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
    spellings = videos, set(map(other_ids(known, [references], is_msrvtt=True).get, videos))
    for name, prefix, numbers in _STANDARD_SPLITS:
        if {f"{prefix}{number}" for number in numbers} in spellings:
            return name
    return None
