"""Reading one annotation file of any kind."""

import logging
from pathlib import Path

from onmt_clip4cap.corpora.columns import Columns, Row, headed
from onmt_clip4cap.corpora.ids import identify, is_file_name, video_id
from onmt_clip4cap.corpora.msrvtt_ids import is_msrvtt, other_ids
from onmt_clip4cap.corpora.readers.delimited import parse_table
from onmt_clip4cap.corpora.readers.nested import flatten, is_json, parse_json
from onmt_clip4cap.corpora.readers.pickles import PICKLE_SUFFIXES, read_pickle
from onmt_clip4cap.corpora.tables import Annotations, Table
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.text import composed, read_text

logger = logging.getLogger(__name__)

_SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
_MSVD_HEADINGS = ("videoid", "start", "end", "language", "description", "workerid")


def read_file(path: PathLike, columns: Columns | None = None) -> Annotations:
    """Read a table, or a JSON, JSON Lines or pickle file, of videos and their captions."""
    columns = columns or Columns()
    table, wrapper = _read_table(path, columns)
    corpus = table.to_annotations(columns)
    # A table that somebody has divided with a split column is theirs, whatever its videos are.
    has_split_column = bool(corpus.split_labels)
    index = _video_index(wrapper)
    labels = {
        video_id(name): {str(row["split"])} for name, row in index.items() if row.get("split")
    }
    corpus.split_labels |= labels
    corpus = _apply_video_index(corpus, index, path)
    title = f"{Path(path).name} {wrapper.get('info')}"
    if not has_split_column and is_msrvtt(corpus.captions, title, "sentences" in wrapper):
        corpus.is_msrvtt, corpus.aliases = True, other_ids(corpus.captions) | corpus.aliases
    return corpus


def _read_table(path: PathLike, columns: Columns) -> tuple[Table, Row]:
    """Give a file's rows, and the JSON object around them if there is one."""
    suffix = Path(path).suffix.lower()
    if suffix in _SPREADSHEET_SUFFIXES:
        raise InputError(f"{path} is a spreadsheet; save it as CSV UTF-8")
    if suffix in PICKLE_SUFFIXES:
        return flatten(read_pickle(path), path, columns), {}
    text = read_text(path)
    if not is_json(text, path):
        return _resolve_msvd_segments(parse_table(text, path, columns)), {}
    content = parse_json(text, path)
    return flatten(content, path, columns), content if isinstance(content, dict) else {}


def _resolve_msvd_segments(table: Table) -> Table:
    """Keep the English rows of MSVD's own CSV, where three columns make up a video's id."""
    headings = headed(table.headings, _MSVD_HEADINGS)
    if len(headings) != len(_MSVD_HEADINGS):
        return table
    rows, lines = [], []
    for row, line in zip(table.rows, table.lines, strict=True):
        youtube_id, start, end, language, caption, _ = (row[heading] for heading in headings)
        if language.lower() == "english" and caption:
            rows.append({"video": f"{youtube_id}_{start}_{end}", "caption": caption})
            lines.append(line)
    if left_out := len(table.rows) - len(rows):
        logger.warning("%s: left out %d rows that are empty or not English", table.path, left_out)
    return Table(table.path, rows, lines)


def _video_index(content: Row) -> dict[str, Row]:
    """Give the list of videos that MSR-VTT and COCO files keep beside their captions, by id."""
    name, key = ("videos", "video_id") if "sentences" in content else ("images", "id")
    entries = content[name] if isinstance(content.get(name), list) else []
    return {str(entry[key]): entry for entry in entries if isinstance(entry, dict) and key in entry}


def _apply_video_index(corpus: Annotations, index: dict[str, Row], path: PathLike) -> Annotations:
    """Order and name the videos as the index does."""
    ids = identify(index, path)
    if missing := [video for video in ids.values() if video not in corpus.captions]:
        raise InputError(f"{path} lists {len(missing)} videos without captions: {listed(missing)}")
    # COCO's ids are arbitrary; features are named after the file.
    files = {
        ids[name]: entry["file_name"]
        for name, entry in index.items()
        if is_file_name(str(entry.get("file_name")))
    }
    file_ids = identify(files.values(), path)
    ordered = {**dict.fromkeys(ids.values()), **corpus.captions}
    corpus.captions = {video: corpus.captions[video] for video in ordered}
    corpus = corpus.renamed({video: file_ids[name] for video, name in files.items()})
    corpus.aliases |= {
        ids[name]: composed(str(entry["alias"]))
        for name, entry in index.items()
        if "alias" in entry
    }
    return corpus
