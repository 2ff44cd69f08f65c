"""A system's captions, one a video."""

import json
import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from onmt_clip4cap.corpora.columns import Columns
from onmt_clip4cap.corpora.ids import IntegerId, check_same_videos, looks_like_video, video_id
from onmt_clip4cap.corpora.lists import read_video_ids
from onmt_clip4cap.corpora.readers.delimited import parse_table
from onmt_clip4cap.corpora.readers.nested import flatten, is_json, parse_json
from onmt_clip4cap.corpora.tables import MAX_CAPTION_CHARACTERS, Table
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.outputs import check_output
from onmt_clip4cap.storage.text import one_line, read_text, split_lines
from onmt_clip4cap.storage.writing import write_text

logger = logging.getLogger(__name__)

WRITTEN_FORMATS = ("text", "json")


def read_hypotheses(path: PathLike, videos: Sequence[str] | None = None) -> dict[str, str]:
    """Map each video id to a system's caption, which may be empty.

    Args:
        path: a COCO result file, a table of videos and captions, or a caption a line.
        videos: the ids that the lines follow. From a file that names its own videos, exactly
            these are taken, in this order.
    """
    if videos is not None:
        _refuse_repeats(videos, f"the video list for {path} repeats")
    text = read_text(path)
    if is_json(text, path):
        hypotheses = _named(flatten(parse_json(text, path, IntegerId), path, Columns()), videos)
    elif _is_table(text, videos, path):
        hypotheses = _named(parse_table(text, path, Columns()), videos)
    else:
        hypotheses = _in_order(split_lines(text), videos, path)
    for video, caption in hypotheses.items():
        if len(caption) > MAX_CAPTION_CHARACTERS:
            raise InputError(
                f"{path}: {video} has a caption over the limit of "
                f"{MAX_CAPTION_CHARACTERS:,} characters"
            )
    return hypotheses


def read_systems(
    paths: Sequence[PathLike], videos: PathLike | list[str] | None
) -> list[dict[str, str]]:
    """Read several systems' captions of the same videos, which a list or its file may name."""
    ids = videos if videos is None or isinstance(videos, list) else read_video_ids(videos)
    systems = [read_hypotheses(path, ids) for path in paths]
    for path, captions in zip(paths[1:], systems[1:], strict=True):
        check_same_videos(captions, systems[0], path, paths[0])
    return systems


def names_its_videos(path: PathLike) -> bool:
    """Tell a result file or a table from a caption a line."""
    text = read_text(path)
    return is_json(text, path) or _is_table(text, None, path)


def write_hypotheses(path: PathLike, hypotheses: Mapping[str, str]) -> None:
    """Write COCO results when the name ends in ``.json``, else a caption a line.

    A name that promises another format is refused. Ids that were read as integers stay integers.
    """
    if check_output(path, [], WRITTEN_FORMATS) == "json":
        results = [
            {
                "image_id": int(video) if isinstance(video, IntegerId) else video,
                "caption": one_line(caption),
            }
            for video, caption in hypotheses.items()
        ]
        write_text(path, json.dumps(results, indent=1) + "\n")
    else:
        write_text(path, "".join(f"{one_line(caption)}\n" for caption in hypotheses.values()))


def _refuse_repeats(videos: Sequence[str], complaint: str) -> None:
    if repeated := [video for video, count in Counter(videos).items() if count > 1]:
        raise InputError(f"{complaint} {listed(repeated)}; each video takes one caption")


def _is_table(text: str, videos: Sequence[str] | None, path: PathLike) -> bool:
    """Tell whether most lines begin with a video, so that ids are never scored as words."""
    is_named_as_table = Path(path).suffix.lower() in (".csv", ".tsv")
    if is_named_as_table and videos is None:
        return True
    known = set(videos or ())
    lines = [line for line in split_lines(text) if line.strip()]
    separators = "\t,;|" if is_named_as_table else "\t"
    return 2 * sum(_begins_with_video(line, known, separators) for line in lines) > len(lines)


def _begins_with_video(line: str, known: set[str], separators: str) -> bool:
    """Any id counts before one of ``separators``; elsewhere it must be a listed one."""
    cell = re.match(r'"?([^\t,;|"]+)"?([\t,;|])', line)
    if cell and (video_id(cell[1]) in known or cell[2] in separators and looks_like_video(cell[1])):
        return True
    word = line.split(maxsplit=1)[0]
    return video_id(word) in known and looks_like_video(word) and not word.isdigit()


def _in_order(lines: list[str], videos: Sequence[str] | None, path: PathLike) -> dict[str, str]:
    if not lines:
        raise InputError(f"{path} is empty: it has no captions")
    if videos is None:
        raise InputError(f"{path} does not name its videos; give their list with --videos")
    captions = [one_line(line) for line in lines]
    if len(captions) < len(videos) or any(captions[len(videos) :]):
        raise InputError(
            f"{path} has {len(captions)} lines but the list has {len(videos)} videos; "
            "it needs one line a video, in the list's order"
        )
    return dict(zip(videos, captions, strict=False))


def _named(table: Table, videos: Sequence[str] | None) -> dict[str, str]:
    if not table.rows:
        raise InputError(f"{table.path} is empty: it has no captions")
    wanted = set(videos or ())
    ids = [_id(name, wanted) for name in table.video_names(Columns())]
    _refuse_repeats(ids, f"{table.path} has more than one caption for")
    hypotheses = dict(zip(ids, _captions(table), strict=True))
    if videos is None:
        return hypotheses
    if missing := [video for video in videos if video not in hypotheses]:
        raise InputError(
            f"{table.path} has no caption for {len(missing)} of the {len(videos)} listed videos "
            f"({listed(missing)}); it has {listed(ids, limit=3)}"
        )
    if len(ids) > len(videos):
        logger.info("%s: using the %d listed videos of its %d", table.path, len(videos), len(ids))
    as_read = {video: video for video in ids}  # keeps an IntegerId, which equals the listed string
    return {as_read[video]: hypotheses[video] for video in videos}


def _id(name: str, wanted: set[str]) -> str:
    # Unless the list says otherwise, "a.avi" stays: it is the id of the video "a.avi.mp4".
    is_name = name.endswith(".npy") or video_id(name) in wanted
    return video_id(name) if is_name and name not in wanted else name


def _captions(table: Table) -> list[str]:
    headings = Columns().find_captions(table.headings, table.rows, table.path)
    if len(headings) > 1:
        raise InputError(f"{table.path} has more than one caption a video: {listed(headings)}")
    captions = []
    for index, row in enumerate(table.rows):
        caption = row.get(headings[0])
        if isinstance(caption, list) and len(caption) == 1:  # as pycocoevalcap's scorers take it
            caption = caption[0]
        if not isinstance(caption, str):
            raise table.error(index, f"{headings[0]!r} must be one caption, as text")
        captions.append(one_line(caption))
    return captions
