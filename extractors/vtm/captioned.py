"""Video files joined with their captions, by id."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from onmt_clip4cap.corpora.annotations import read_references
from onmt_clip4cap.corpora.lists import read_video_ids
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.extractors.video_files import find_videos
from onmt_clip4cap.storage import PathLike

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CaptionedVideo:
    """A video file with at least one caption."""

    path: Path
    captions: tuple[str, ...]

    @property
    def id(self) -> str:
        return self.path.stem


def read_captioned_videos(
    sources: Iterable[PathLike],
    captions: PathLike,
    video_list: PathLike | None = None,
    allow_missing: bool = False,
) -> list[CaptionedVideo]:
    """Find the video of each entry of an annotation file, and return them in order of id.

    Args:
        sources: video files, and folders to search for them.
        captions: any annotation file that ``clip4cap prepare`` reads or writes.
        video_list: a list of ids, to take only these.
        allow_missing: leave out entries that have no video file, instead of refusing.
    """
    paths = find_videos(sources)
    listed_ids = read_video_ids(video_list) if video_list else None
    references = read_references(captions, listed_ids or paths.keys())
    ids = sorted(set(listed_ids or references))
    if bare := [video_id for video_id in ids if not references.get(video_id)]:
        raise InputError(f"{captions} has no caption for {len(bare)} videos: {listed(bare)}")
    if missing := [video_id for video_id in ids if video_id not in paths]:
        fault = f"{len(missing)} of the {len(ids)} videos of {video_list or captions} have no file"
        if not allow_missing:
            raise InputError(
                f"{fault} ({listed(missing)}); pass --allow-missing-videos to go on without them"
            )
        logger.warning("%s and are left out", fault)
    videos = [CaptionedVideo(paths[id_], tuple(references[id_])) for id_ in ids if id_ in paths]
    if len(videos) < 2:
        raise InputError(f"matching needs at least 2 videos, and {captions} gives {len(videos)}")
    return videos
