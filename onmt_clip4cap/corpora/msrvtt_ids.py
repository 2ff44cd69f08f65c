"""Recognising MSR-VTT, whose videos' numbers give their standard split and their other ids."""

import logging
import re
from bisect import bisect
from collections.abc import Collection, Iterable, Mapping, Sequence

from onmt_clip4cap.corpora.columns import SPLIT_NAMES, plain
from onmt_clip4cap.corpora.tables import Annotations
from onmt_clip4cap.errors import listed

logger = logging.getLogger(__name__)

VAL_NUMBERS, TEST_NUMBERS = range(6513, 7010), range(7010, 10000)  # of the standard split
_ID = re.compile(r"(video)?(0|[1-9][0-9]{0,3})")
_TITLE = re.compile(r"msr.?vtt|videodatainfo", re.IGNORECASE)


def other_ids(videos: Iterable[str]) -> dict[str, str]:
    """Pair ``6513``, as COCO-format copies of MSR-VTT call a video, with ``video6513``."""
    return {
        video: match[2] if match[1] else f"video{video}"
        for video in videos
        if (match := _ID.fullmatch(video))
    }


def is_msrvtt(videos: Collection[str], title: str = "", in_its_layout: bool = False) -> bool:
    """Tell MSR-VTT from other data, where ``1`` and ``video1`` are two videos.

    Args:
        title: the file's name, and what the file says about itself.
        in_its_layout: whether the file has ``videos`` and ``sentences``, as the original has.
    """
    if not videos or not all(map(_ID.fullmatch, videos)):
        return False
    numbers = sorted(int(video.removeprefix("video")) for video in videos)
    if _TITLE.search(title) or numbers in (list(VAL_NUMBERS), list(TEST_NUMBERS)):
        return True
    is_whole = len(numbers) == TEST_NUMBERS.stop
    return (in_its_layout or is_whole) and not any(map(str.isdigit, videos))


def standard_split(video: str) -> str | None:
    if not (match := _ID.fullmatch(video)):
        return None
    return ("train", "val", "test")[bisect([VAL_NUMBERS.start, TEST_NUMBERS.start], int(match[2]))]


def label_standard_splits(corpus: Annotations, source: str) -> None:
    """Give videos their standard split where the files have none, or call them all ``train``."""
    standard = {video: {split} for video in corpus.captions if (split := standard_split(video))}
    labels = {SPLIT_NAMES.get(plain(label)) for label in set().union(*corpus.split_labels.values())}
    held_out = [video for video in corpus.split_labels if standard_split(video) in ("val", "test")]
    if labels == {"train"} and held_out:
        logger.warning(
            "%s labels every video 'train', but %d are MSR-VTT's validation or test videos (%s); "
            "the standard split is taken instead",
            *(source, len(held_out), listed(held_out, limit=3)),
        )
        corpus.split_labels |= standard
    else:
        corpus.split_labels = standard | corpus.split_labels


def report_departures(splits: Mapping[str, Sequence[str]], source: str) -> None:
    """Say how a split that the files or the user asked for contradicts the standard one."""
    moved = {
        video: split
        for split, videos in splits.items()
        for video in videos
        if standard_split(video) not in (split, None)
    }
    if moved:
        logger.warning(
            "%s: this is not MSR-VTT's standard split. %d videos change sides (%s), and %d "
            "standard validation or test videos go into training",
            *(source, len(moved), listed(moved, limit=3), list(moved.values()).count("train")),
        )
