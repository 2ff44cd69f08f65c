"""Annotation files."""

import csv
import json
from pathlib import Path

from onmt_clip4cap.files import PathLike, read_lines, read_text


def read_references(path: PathLike) -> dict[str, list[str]]:
    """Map each video id in an annotation file to its captions."""
    if Path(path).suffix == ".json":
        content = json.loads(read_text(path))
        rows = content.get("sentences") or content["annotations"]
        pairs = [(row.get("video_id", row.get("image_id")), row["caption"]) for row in rows]
    elif Path(path).suffix == ".csv":
        pairs = [(row["video_id"], row["sentence"]) for row in csv.DictReader(read_lines(path))]
    else:
        pairs = [line.partition(" ")[::2] for line in read_lines(path)]
    references: dict[str, list[str]] = {}
    for video, caption in pairs:
        references.setdefault(str(video), []).append(" ".join(caption.split()))
    return references
