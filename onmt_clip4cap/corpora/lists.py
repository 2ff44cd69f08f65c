"""Lists of videos, and the feature files that their lines name."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from onmt_clip4cap.corpora.columns import Columns, plain
from onmt_clip4cap.corpora.ids import identify, is_file_name
from onmt_clip4cap.corpora.readers.delimited import parse_table
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.text import composed, read_text, split_lines

_HEADERS = ("videoid", "videoids", "video", "videos", "filename", "id")


def read_video_ids(path: PathLike) -> list[str]:
    """Read a list of videos, in its order and with its repeats.

    A line is an id, or the name of a video or of its ``.npy`` file. Empty lines, comments and a
    header such as ``video_id`` are passed over. Of a CSV or TSV file, the video column is read.
    """
    text = read_text(path)
    names = [name for line in split_lines(text) if (name := _name_in(line))]
    if _is_table(path, names):
        table = parse_table(text, path, Columns())
        names = table.video_names(Columns()) if table.rows else []
    elif names and plain(names[0]) in _HEADERS:
        del names[0]
    if not names:
        raise InputError(f"{path} lists no videos")
    ids = identify(dict.fromkeys(names), path)
    return [ids[name] for name in names]


def _name_in(line: str) -> str:
    name = line.strip()
    if name.startswith("# ") and not is_file_name(name):
        return ""
    return name[1:-1] if name.startswith('"') and name.endswith('"') else name


def _is_table(path: PathLike, names: list[str]) -> bool:
    """Tell a table from a bare column of names that a spreadsheet saved."""
    return Path(path).suffix.lower() in (".csv", ".tsv") and any(
        not is_file_name(name)
        and (Columns().video_headings([name]) or not set(name).isdisjoint("\t,;|"))
        for name in names
    )


def locate_features(lines: Sequence[str], src_dir: PathLike, list_name: object) -> list[Path]:
    """Find each line's file, named with or without ``.npy``, in ``src_dir`` or as it stands."""

    @cache
    def by_composed_name(folder: Path) -> dict[str, Path]:
        return {composed(path.name): path for path in folder.glob("*") if path.is_file()}

    def locate(line: str) -> Path | None:
        for place in (Path(x, name) for x in (src_dir, "") for name in (f"{line}.npy", line)):
            if place.is_file():
                return place
            # The list and the disk may store the same accents in different ways.
            if not line.isascii() and composed(place.name) in by_composed_name(place.parent):
                return by_composed_name(place.parent)[composed(place.name)]
        return None

    found = {line: path for line in dict.fromkeys(lines) if (path := locate(line))}
    if missing := [line for line in dict.fromkeys(lines) if line not in found]:
        raise InputError(
            f"{list_name}: {len(missing)} of {len(set(lines))} feature files are not in "
            f"{src_dir or 'the current folder (see -src_dir)'}: {listed(missing)}"
        )
    return [found[line] for line in lines]
