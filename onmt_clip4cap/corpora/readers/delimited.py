"""CSV, TSV and their relatives, as spreadsheets save them and people type them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from onmt_clip4cap.corpora.columns import Columns, check_width
from onmt_clip4cap.corpora.ids import looks_like_video
from onmt_clip4cap.corpora.tables import Table
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.text import MAX_INPUT_BYTES, split_lines

_SEPARATORS = ",\t;|"
_FORMULA_STARTS = ("=", "+", "-", "@")
_HEADER_SEARCH_LINES = 50


class Header(NamedTuple):
    line: int  # from 1
    separator: str
    headings: list[str]


def parse_table(text: str, path: PathLike, columns: Columns) -> Table:
    """Read the rows under a header or, without one, lines of a video and then a caption."""
    csv.field_size_limit(MAX_INPUT_BYTES)  # our own limit on captions gives the better message
    lines = split_lines(text)
    header = _find_header(lines, columns)
    return _headed_table(lines, header, path) if header else _bare_table(lines, path)


def as_cell(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def _from_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell.startswith(_FORMULA_STARTS, 1) else cell


def _is_comment(line: str) -> bool:
    return line.startswith("#") and not looks_like_video(re.split(f"[{_SEPARATORS}]", line)[0])


def _cells(line: str, separator: str) -> list[str]:
    cells = csv.reader([line.replace("\r", " ")], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(cells, [])]


def _find_header(lines: Sequence[str], columns: Columns) -> Header | None:
    """Find the first line that names a video and a caption column, or else one of the two."""
    best, best_rank = None, (0, 0, False)
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    for number, line in islice(filled, _HEADER_SEARCH_LINES):
        for separator in _SEPARATORS:
            cells = _cells(line, separator)
            known = bool(columns.video_headings(cells)) + bool(columns.caption_headings(cells))
            n_filled = len(list(filter(None, cells)))  # a title fills one cell
            rank = (known, min(n_filled, 2), len(cells) > 1)
            if known == 1 and _is_row(cells):
                continue  # a video called "clip", or the caption "text"
            if known and rank > best_rank:
                best, best_rank = Header(number, separator, cells), rank
        if _is_row(re.split(f"[{_SEPARATORS}]", line)) and best:
            break
    return best


def _is_row(cells: Sequence[str]) -> bool:
    first = cells[0].strip('" ') if cells else ""
    return len(cells) > 1 and looks_like_video(first) and not Columns().caption_headings([first])


def _headed_table(lines: list[str], header: Header, path: PathLike) -> Table:
    for number, line in enumerate(lines[: header.line - 1], 1):
        if _is_row(list(filter(None, _cells(line, header.separator)))):
            raise InputError(f"{path}, line {number}: a row lies above the header; move it down")
    headings = _made_unique(header.headings)
    check_width(headings, path)
    rows, numbers = [], []
    for number, cells in _records(lines, header.line, header.separator, path):
        if cells == header.headings:  # tables joined end to end
            continue
        if any(cells[len(headings) :]):
            raise _too_many_cells(path, number, header.separator)
        rows.append(dict(zip(headings, cells + [""] * len(headings), strict=False)))
        numbers.append(number)
    return Table(path, rows, numbers)


def _made_unique(headings: Sequence[str]) -> list[str]:
    """Number repeated headings, and drop the empty ones that pad a spreadsheet's right side."""
    seen: Counter[str] = Counter()
    unique = []
    for heading in headings[: max(i for i, heading in enumerate(headings, 1) if heading)]:
        unique.append(f"{heading}.{seen[heading]}" if seen[heading] else heading)
        seen[heading] += 1
    return unique


def _bare_table(lines: list[str], path: PathLike) -> Table:
    start = next((i for i, line in enumerate(lines) if _is_filled(line)), None)
    if start is None:
        return Table(path, [])
    separator = _bare_separator(lines[start], f"{path}, line {start + 1}")
    if separator == " ":
        records = _spaced_records(lines, start, path)
    else:
        records = _records(lines, start, separator, path)
    rows, numbers = [], []
    for number, cells in records:
        if any(cells[2:]):
            raise _too_many_cells(path, number, separator)
        rows.append(dict(zip(("video", "caption"), [*cells, ""], strict=False)))
        numbers.append(number)
    return Table(path, rows, numbers)


def _is_filled(line: str) -> bool:
    return bool(line.strip(f'{_SEPARATORS}" \r')) and not _is_comment(line)


def _bare_separator(line: str, place: str) -> str:
    for separator in "\t,;| ":
        cells = line.split(maxsplit=1) if separator == " " else _cells(line, separator)
        if _is_row(cells):
            # "Column1,Column2" is a header, and more cells leave open which is the caption.
            if not looks_like_video(cells[1]) and not any(cells[2:]):
                return separator
            break
    raise InputError(
        f"{place}: {line.strip()[:80]!r} is neither a header that names the video and caption "
        "columns nor one video and its caption; add a header such as 'video,caption', or use "
        "`clip4cap prepare table --video-column NAME --caption-column NAME`"
    )


def _spaced_records(
    lines: list[str], start: int, path: PathLike
) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(lines[start:], start + 1):
        if _is_filled(line):
            cells = line.split(maxsplit=1)
            if not looks_like_video(cells[0]):
                raise InputError(f"{path}, line {number}: {cells[0]!r} does not look like a video")
            yield number, cells


def _records(
    lines: list[str], start: int, separator: str, path: PathLike
) -> Iterator[tuple[int, list[str]]]:
    """Give the line number and the trimmed cells of each row that is not empty."""
    body = lines[start:]
    try:
        records = list(_quoted_records(body, separator))
    except _BadQuotes as error:
        if separator != "\t":
            raise InputError(
                f"{path}, line {start + error.index + 1}: a quotation mark opens a cell but does "
                'not close it; write a caption that holds one as "a ""quoted"" word"'
            ) from error
        # Programs seldom quote TSV, so a quotation mark there can be part of the caption.
        records = [(index, line.split("\t")) for index, line in enumerate(body)]
    for index, cells in records:
        cells = [_from_cell(cell.strip()) for cell in cells]
        if any(cells) and (any(cells[1:]) or not _is_comment(cells[0])):
            yield start + index + 1, cells


class _BadQuotes(Exception):
    def __init__(self, index: int) -> None:
        self.index = index


def _quoted_records(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    text = "\n".join(line.rstrip(" \r").replace("\r", " ") for line in lines)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    index = 0
    try:
        for cells in reader:
            # Two stray quotation marks would make one caption of all the rows between them.
            for line in lines[index + 1 : reader.line_num]:
                if len(swallowed := line.split(separator)) >= len(cells) and _is_row(swallowed):
                    raise _BadQuotes(index)
            yield index, cells
            index = reader.line_num
    except csv.Error as error:
        raise _BadQuotes(index) from error


def _too_many_cells(path: PathLike, line: int, separator: str) -> InputError:
    return InputError(
        f"{path}, line {line}: more cells than the table has columns; put a caption that holds "
        f"{separator!r} in double quotes"
    )
