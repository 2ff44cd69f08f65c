"""Video files joined with their captions, by id."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from onmt_clip4cap.corpora.annotations import read_annotations
from onmt_clip4cap.corpora.ids import id_of_file
from onmt_clip4cap.corpora.lists import read_video_ids
from onmt_clip4cap.corpora.msrvtt_ids import label_standard_splits
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.extractors.video.files import find_videos
from onmt_clip4cap.storage import PathLike

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CaptionedVideo:
    """A video file with at least one caption."""

    path: Path
    captions: tuple[str, ...]

    @property
    def id(self) -> str:
        return id_of_file(self.path)


def read_captioned_videos(
    sources: Iterable[PathLike],
    captions: PathLike,
    video_list: PathLike | None = None,
    allow_missing: bool = False,
    split: str | None = None,
) -> list[CaptionedVideo]:
    """Find the video of each entry of an annotation file, and return them in order of id.

    Args:
        sources: video files, and folders to search for them.
        captions: any annotation file that ``clip4cap prepare`` reads or writes.
        video_list: a list of ids, to take only these, whatever their splits.
        allow_missing: leave out entries that have no video file, instead of refusing.
        split: ``train``, ``val`` or ``test``, to choose from a file that has several splits.
    """
    return _Entries(find_videos(sources), captions, video_list).videos(split, allow_missing)


def read_training_videos(
    sources: Iterable[PathLike],
    captions: PathLike,
    video_list: PathLike | None = None,
    val_captions: PathLike | None = None,
    val_list: PathLike | None = None,
    allow_missing: bool = False,
) -> tuple[list[CaptionedVideo], list[CaptionedVideo]]:
    """Return the videos to train on, and those to validate on, as ``vtm train`` chooses them."""
    paths = find_videos(sources)
    entries = _Entries(paths, captions, video_list)
    videos = entries.videos("train", allow_missing)
    if val_captions or val_list:
        entries = _Entries(paths, val_captions or captions, val_list)
    elif "val" not in entries.splits:
        return videos, []
    return videos, entries.videos("val", allow_missing)


class _Entries:
    """The entries of an annotation file: those in a list, or else all, with their splits."""

    def __init__(
        self, paths: Mapping[str, Path], captions: PathLike, video_list: PathLike | None
    ) -> None:
        self._paths, self._source = paths, str(video_list or captions)
        listed_ids = read_video_ids(video_list) if video_list else None
        corpus = read_annotations(captions, listed_ids or paths.keys())
        self._captions, self._ids = corpus.captions, sorted(set(listed_ids or corpus.captions))
        if bare := [video_id for video_id in self._ids if not corpus.captions.get(video_id)]:
            raise InputError(f"{captions} has no caption for {len(bare)} videos: {listed(bare)}")
        self.splits: dict[str, list[str]] = {}
        if corpus.is_msrvtt and not listed_ids:
            label_standard_splits(corpus, self._source)
        if corpus.split_labels and not listed_ids:
            splits = corpus.labelled_splits(self._ids, self._source)
            self.splits = {split: ids for split, ids in splits.items() if ids}

    def videos(self, split: str | None, allow_missing: bool) -> list[CaptionedVideo]:
        ids, source = self._ids, self._source
        if split in self.splits:
            ids, source = self.splits[split], f"the {split} split of {source}"
            logger.info("Taking the %d videos of %s", len(ids), source)
        elif len(self.splits) > 1 or (self.splits and split == "train"):
            lack = f", but none for {split}" if split else ""
            options = {"train": "--list", "val": "--val-list"}.get(split or "", "--split or --list")
            raise InputError(
                f"{source} has videos for {' and '.join(self.splits)}{lack}; "
                f"choose among them with {options}"
            )
        if missing := [video_id for video_id in ids if video_id not in self._paths]:
            fault = f"{len(missing)} of the {len(ids)} videos of {source} have no file"
            if not allow_missing:
                raise InputError(
                    f"{fault} ({listed(missing)}); "
                    "pass --allow-missing-videos to go on without them"
                )
            logger.warning("%s and are left out", fault)
        found = [video_id for video_id in ids if video_id in self._paths]
        if len(found) < 2:
            raise InputError(f"matching needs at least 2 videos, and {source} gives {len(found)}")
        return [CaptionedVideo(self._paths[id_], tuple(self._captions[id_])) for id_ in found]
