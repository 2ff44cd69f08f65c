"""A system's captions, one a video."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.files import PathLike, read_lines, read_text, write_text


def read_hypotheses(path: PathLike, videos: Sequence[str] | None = None) -> dict[str, str]:
    """Read a COCO result file, or a text file whose lines follow ``videos``."""
    if Path(path).suffix.lower() == ".json":
        results = json.loads(read_text(path))
        ids = [str(result["image_id"]) for result in results]
        captions = [" ".join(result["caption"].split()) for result in results]
    elif videos is None:
        raise InputError(f"{path} does not name its videos; give their list with --videos")
    else:
        ids, captions = list(videos), read_lines(path)
    if len(ids) != len(captions):
        raise InputError(f"{path} has {len(captions)} lines for {len(ids)} videos")
    if repeated := [video for video, count in Counter(ids).items() if count > 1]:
        raise InputError(f"{path} has more than one caption for {listed(repeated)}")
    return dict(zip(ids, captions, strict=True))


def write_hypotheses(path: PathLike, hypotheses: Mapping[str, str]) -> None:
    """Write COCO results when the name ends in ``.json``, else a caption a line."""
    if Path(path).suffix.lower() == ".json":
        results = [{"image_id": video, "caption": text} for video, text in hypotheses.items()]
        write_text(path, json.dumps(results, ensure_ascii=False) + "\n")
    else:
        write_text(path, "".join(" ".join(text.split()) + "\n" for text in hypotheses.values()))
