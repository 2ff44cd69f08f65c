"""Writing the report's page."""

import base64
import hashlib
import json
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from onmt_clip4cap.corpora.annotations import by_own_ids
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.extractors.video.files import find_videos
from onmt_clip4cap.report.results import Systems, describe, name_systems
from onmt_clip4cap.report.strips import Strips, make_strips
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.outputs import check_output
from onmt_clip4cap.storage.writing import written_aside

logger = logging.getLogger(__name__)


def write_report(
    hypotheses: Sequence[PathLike],
    references: PathLike,
    output: PathLike,
    videos: PathLike | None = None,
    video_dir: PathLike | None = None,
    names: Sequence[str] | None = None,
    metrics: Iterable[str] | None = None,
    partial: bool = False,
) -> dict[str, str]:
    """Write one HTML page that compares systems, overall and video by video.

    Args:
        hypotheses: For each system a COCO result file, or a text file whose lines follow
            ``videos``. The first is the baseline that the page opens with.
        references: An annotation file.
        videos: A list of the videos to score.
        video_dir: A folder of video files, to show frames from. It need not hold them all.
        names: The systems' names; by default, their files' names.
        metrics: By default BLEU, ROUGE-L and, with two videos or more, CIDEr.
        partial: Take the videos that the hypotheses have, even if that is part of a split.

    Returns:
        The videos that could not be decoded, each with the reason. The page has their captions.
    """
    check_output(output, [*hypotheses, references, videos], ["html"])
    systems = name_systems(hypotheses, references, videos, names, partial)
    found = _video_files(systems.references, video_dir, references) if video_dir else {}
    return write_page(systems, output, found, metrics)


def write_page(
    systems: Systems,
    output: PathLike,
    videos: Mapping[str, Path],
    metrics: Iterable[str] | None = None,
    note: str = "",
    figure: bytes | None = None,
) -> dict[str, str]:
    """Do the work of :func:`write_report`, with a note and a PNG figure under the scores."""
    with written_aside(output) as stream:
        content = describe(systems, metrics) | {"note": note}
        content["figure"] = figure and "data:image/png;base64," + base64.b64encode(figure).decode()
        strips = make_strips(videos) if videos else Strips()
        content["strips"] = [strips.pictures.get(video) for video in content["videos"]]
        # A name that is not valid Unicode becomes an escape, which JSON reads back.
        stream.write(_page(content).encode(errors="backslashreplace"))
    return strips.failed


def _video_files(ids: Collection[str], folder: PathLike, references: PathLike) -> dict[str, Path]:
    """Find these videos' files, and name those that the folder lacks."""
    paths = find_videos([folder])
    found = by_own_ids(paths, ids, references, folder)
    if not found:
        raise InputError(
            f"{folder} holds none of the scored videos ({listed(ids, limit=3)}); "
            f"it has {listed(paths, limit=3)}"
        )
    if missing := [video for video in ids if video not in found]:
        logger.warning(
            "%s lacks %d of the %d videos, which will have no frames: %s",
            *(folder, len(missing), len(ids), listed(missing, limit=3)),
        )
    return found


def _page(content: dict[str, Any]) -> str:
    html, style, script = (
        files(__package__).joinpath(f"page.{kind}").read_text("utf-8")
        for kind in ("html", "css", "js")
    )
    # With no "<" in it, no caption can end the element that holds the data, or start a comment.
    data = json.dumps(content, ensure_ascii=False, separators=(",", ":")).replace("<", r"\u003c")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return Template(html).substitute(style=style, script=script, script_hash=script_hash, data=data)
