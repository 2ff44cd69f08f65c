"""Video ids: a video's file name without its folder and extension, with composed accents."""

from collections.abc import Collection, Container, Iterable
from pathlib import Path

from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.outputs import VIDEO_EXTENSIONS
from onmt_clip4cap.storage.text import composed


class IntegerId(str):
    """An id that a result file holds as a number. pycocotools rejects it as a string."""


def is_file_name(name: str) -> bool:
    """Tell whether a name ends as a video or a feature file does; ``clip.v2`` does not."""
    _, dot, extension = name.strip().lower().rpartition(".")
    suffix = dot + extension
    return suffix == ".npy" or bool(VIDEO_EXTENSIONS.fullmatch(suffix))


def looks_like_video(name: str) -> bool:
    """Tell a file name or a numbered id from a heading or a caption."""
    return is_file_name(name) or (len(name.split()) == 1 and any(map(str.isdigit, name)))


def video_id(name: str) -> str:
    """Give the id for an id, a video's path or a feature file's path."""
    file_name = _spelled(name).rpartition("/")[2]
    return file_name.rpartition(".")[0] if is_file_name(file_name) else file_name


def id_of_file(path: PathLike) -> str:
    """Give the id of a video or a feature file on disk, whatever its extension."""
    return composed(Path(path).stem)


def _spelled(name: str) -> str:
    return composed(name).strip().replace("\\", "/").removeprefix("./")


def identify(names: Iterable[str], path: PathLike) -> dict[str, str]:
    """Map the names that a file gives its videos to their ids, keeping different videos apart."""
    ids: dict[str, str] = {}
    video_files: dict[str, str] = {}
    for name in names:
        video = ids[name] = video_id(name)
        if not video or "\n" in video or "\r" in video or "\0" in video:
            raise InputError(f"{path}: {name[:100]!r} is not a video's id or file name")
        file_name = _spelled(name)
        if file_name != video and video_files.setdefault(video, file_name) != file_name:
            raise InputError(
                f"{path}: {video_files[video]} and {file_name} would share the id {video} and "
                f"the features {video}.npy; rename one, or spell both alike if they are one video"
            )
    return ids


def check_all_in(
    videos: Collection[str], others: Container[str], source: object, other_source: object
) -> None:
    """Refuse videos that are not among the others, naming them and where each set is from."""
    if odd := [video for video in videos if video not in others]:
        raise InputError(
            f"{len(odd)} of the {len(videos)} videos in {source} are not in {other_source}: "
            f"{listed(odd)}"
        )


def check_same_videos(
    videos: Collection[str], others: Collection[str], source: object, other_source: object
) -> None:
    """Refuse two sets of videos that differ."""
    check_all_in(videos, set(others), source, other_source)
    check_all_in(others, set(videos), other_source, source)
