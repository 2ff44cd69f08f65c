"""JSON, JSON Lines and unpickled data, flattened into a table's rows."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from onmt_clip4cap.corpora.columns import SPLIT_NAMES, VAGUE_HEADINGS, Columns, Row, plain
from onmt_clip4cap.corpora.tables import Table
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.storage import PathLike

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_JSON_START = re.compile(r'\s*(\[\s*[{\]]|\{\s*")')
_SPACE = re.compile(r"\s*")
_LIST_KEYS = ("sentences", "annotations", "data", "records", "rows", "items", "results", "videos")


def is_json(text: str, path: PathLike) -> bool:
    return Path(path).suffix.lower() in _JSON_SUFFIXES or bool(_JSON_START.match(text))


def parse_json(text: str, path: PathLike, integer: type[str] = str) -> Any:
    """Parse JSON, or JSON Lines into a list. Numbers stay as written, since they may be ids."""
    values = _json_values(text, path, integer)
    content = values[0] if len(values) == 1 else values
    if isinstance(content, dict) and not content.keys() & set(_LIST_KEYS):
        # Its keys may be videos. Checking every file's keys would double the time for MSR-VTT.
        json.loads(text, strict=False, object_pairs_hook=lambda pairs: _check_keys(pairs, path))
    return content


def _json_values(text: str, path: PathLike, integer: type[str]) -> list[Any]:
    decoder = json.JSONDecoder(
        parse_int=integer, parse_float=str, parse_constant=lambda _: None, strict=False
    )
    values, position = [], 0
    try:
        while (space := _SPACE.match(text, position)) and space.end() < len(text):
            value, position = decoder.raw_decode(text, space.end())
            values.append(value)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}) "
            f"at {text[error.pos : error.pos + 20]!r}; JSON has double quotes, and no comments "
            "or trailing commas"
        ) from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply to hold captions") from error
    return values


def _check_keys(pairs: list[tuple[str, Any]], path: PathLike) -> None:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise InputError(f"{path} has the key {listed(repeated)} twice; one would be lost")


def flatten(content: Any, path: PathLike, columns: Columns) -> Table:
    """Find the rows: a list of objects, one wrapped in an object, or an entry a video."""
    if isinstance(content, dict):
        content = _rows_in({str(key): value for key, value in content.items()}, path, columns)
    if not isinstance(content, list):
        raise InputError(f"{path} holds neither a list of captioned videos nor an entry a video")
    table = Table(path, content)
    for index, row in enumerate(content):
        if not isinstance(row, dict):
            raise table.error(index, 'expected an object such as {"video": ..., "caption": ...}')
    return table


def _rows_in(content: dict[str, Any], path: PathLike, columns: Columns) -> list[Any]:
    lists = {key: value for key, value in content.items() if _is_table(key, value, columns)}
    if lists and all(plain(key) in SPLIT_NAMES for key in lists):
        return [{"split": key, **row} for key, rows in lists.items() for row in rows]
    if len(lists) == 1:
        return next(iter(lists.values()))
    if columns.video_headings(content) and columns.caption_headings(content):
        return _transposed(content, path, columns)
    if any(plain(key) in _LIST_KEYS for key in content):
        raise InputError(
            f"{path} has no one list of videos with captions among its keys {listed(content)}"
        )
    return [row for video, entry in content.items() for row in _video_rows(video, entry, columns)]


def _is_records(value: object) -> bool:
    return isinstance(value, list) and set(map(type, value)) == {dict}


def _is_table(key: str, value: Any, columns: Columns) -> bool:
    """Tell whether a value lists captions with their videos, not those of the video ``key``."""
    if not _is_records(value) or not any(map(columns.caption_headings, value[:10])):
        return False
    if plain(key) in _LIST_KEYS or plain(key) in SPLIT_NAMES:
        return True
    return any(video != key for video in _own_videos(value[0], columns))


def _own_videos(row: Row, columns: Columns) -> list[object]:
    headings = columns.video_headings(row)
    return [row[heading] for heading in headings if plain(heading) not in VAGUE_HEADINGS]


def _transposed(content: dict[str, Any], path: PathLike, columns: Columns) -> list[Row]:
    """Read an object whose keys are headings: a lone row, or whole columns as pandas saves them."""
    videos = content[columns.video_headings(content)[0]]
    if not isinstance(videos, list | dict):
        return [content]
    rows: dict[object, dict[str, Any]] = {}
    for heading, cells in content.items():
        if isinstance(cells, list) and len(cells) != len(videos):
            raise InputError(f"{path} has {len(videos)} videos but {len(cells)} of {heading!r}")
        if isinstance(cells, list | dict):
            for key, cell in cells.items() if isinstance(cells, dict) else enumerate(cells):
                rows.setdefault(key, {})[heading] = cell
    return list(rows.values())


def _video_rows(key: str, entry: Any, columns: Columns) -> list[Row]:
    """Read one video's entry: its captions, an object that has them, or an object a caption."""
    heading = columns.video or "video_id"
    if isinstance(entry, dict):  # if it names its video, the key may be a mere row number
        return [entry if _own_videos(entry, columns) else {**entry, heading: key}]
    if _is_records(entry):
        return [{**row, heading: key} for row in entry]
    return [{heading: key, (*columns.captions, "caption")[0]: entry}]
