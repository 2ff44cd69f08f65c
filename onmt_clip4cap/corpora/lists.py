"""Video lists."""

from onmt_clip4cap.files import PathLike, read_lines


def read_video_ids(path: PathLike) -> list[str]:
    """Read a list with a video a line, as ids with or without ``.npy``."""
    ids = [line.removesuffix(".npy") for line in read_lines(path) if line]
    return ids[1:] if ids[:1] == ["video_id"] else ids
