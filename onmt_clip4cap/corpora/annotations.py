"""References for scoring, from any annotations that ``clip4cap prepare`` reads."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from onmt_clip4cap.corpora import msrvtt_ids, msvd
from onmt_clip4cap.corpora.ids import video_id
from onmt_clip4cap.corpora.readers.formats import read_file
from onmt_clip4cap.corpora.tables import Annotations
from onmt_clip4cap.storage import PathLike


def read_references(path: PathLike, videos: Collection[str] = ()) -> dict[str, list[str]]:
    """Map the id of every video in an annotation file, or an MSVD folder, to its captions.

    Args:
        path: the annotations.
        videos: the ids that will be looked up. Where they know a video by another name, such as
            MSVD's ``vid1301`` for ``eyhzdC936uk_15_27``, the result uses their name.
    """
    return read_annotations(path, videos).captions


def read_annotations(path: PathLike, videos: Collection[str] = ()) -> Annotations:
    """Read what ``read_references`` does, together with the videos' splits and other names."""
    path = Path(path)
    corpus = msvd.read_msvd([path]) if path.is_dir() else read_file(path)
    corpus = corpus.named_like(videos)
    if unknown := [video for video in videos if video not in corpus.captions]:
        corpus.aliases |= other_ids(
            [*corpus.captions, *unknown], [path], msrvtt_ids.is_msrvtt(videos)
        )
        corpus.aliases |= {video_id(name): name for name in unknown if video_id(name) != name}
        corpus = corpus.named_like(videos)
    return corpus


def other_ids(videos: Collection[str], places: Sequence[Path], is_msrvtt: bool) -> dict[str, str]:
    """Map ids to the second ones that MSR-VTT has for them, or MSVD by the files in ``places``."""
    return msvd.other_ids(videos, places) | (msrvtt_ids.other_ids(videos) if is_msrvtt else {})


def by_own_ids(
    files: Mapping[str, Path], ids: Collection[str], path: PathLike, folder: PathLike
) -> dict[str, Path]:
    """Find the videos of the annotations in ``path`` among a folder's, by either of their ids."""
    is_msrvtt = msrvtt_ids.is_msrvtt(ids) or read_annotations(path).is_msrvtt
    others = other_ids([*files, *ids], [Path(path), Path(folder)], is_msrvtt)
    return {x: file for x in ids if (file := files.get(x) or files.get(others.get(x, "")))}
