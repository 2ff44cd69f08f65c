"""Captions grouped by video, whatever file they came from."""

import ast
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from onmt_clip4cap.corpora.columns import SPLIT_NAMES, Columns, Row, check_width, plain
from onmt_clip4cap.corpora.ids import IntegerId, identify
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.text import composed, one_line

MAX_CAPTION_CHARACTERS = 10_000
MAX_CAPTIONS = 20_000_000

_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_LIST_IN_A_CELL = re.compile(rf"\[\s*(?:{_QUOTED}\s*(?:,\s*)?)*\]")


@dataclass
class Annotations:
    """What annotation files say about each video, by video id."""

    captions: dict[str, list[str]] = field(default_factory=dict)
    split_labels: dict[str, set[str]] = field(default_factory=dict)  # as the split column has them
    aliases: dict[str, str] = field(default_factory=dict)  # a second id that other files may use
    is_msrvtt: bool = False

    def renamed(self, new_ids: Mapping[str, str]) -> "Annotations":
        """Give some videos new ids; their old ones become their aliases."""
        if not new_ids:
            return self
        renamed = Annotations(is_msrvtt=self.is_msrvtt)
        for old, captions in self.captions.items():
            new = new_ids.get(old, old)
            renamed.captions.setdefault(new, []).extend(captions)
            if old in self.split_labels:
                renamed.split_labels.setdefault(new, set()).update(self.split_labels[old])
            if alias := old if new != old else self.aliases.get(old):
                renamed.aliases[new] = alias
        return renamed

    def named_like(self, videos: Iterable[str]) -> "Annotations":
        """Call a video by its alias wherever ``videos`` has only that."""
        wanted = set(videos)
        new_ids = {
            video: alias
            for video, alias in self.aliases.items()
            if alias in wanted and video not in wanted and alias not in self.captions
        }
        return self.renamed(new_ids)

    def labelled_splits(self, videos: Iterable[str], source: str) -> dict[str, list[str]]:
        """Group videos under ``train``, ``val`` and ``test``, in their order."""
        splits: dict[str, list[str]] = {split: [] for split in SPLIT_NAMES.values()}
        for video in videos:
            labels = sorted(self.split_labels.get(video, ()))
            named = {SPLIT_NAMES.get(plain(label), "") for label in labels}
            if len(named) != 1 or "" in named:
                raise InputError(
                    f"{source}: the split column has {' and '.join(map(repr, labels)) or 'nothing'}"
                    f" for {video}; each video belongs to one of train, val and test, unless you "
                    "pass --resplit to `clip4cap train` or `clip4cap prepare table`"
                )
            splits[named.pop()].append(video)
        return splits

    def add(self, other: "Annotations", path: PathLike) -> None:
        """Take in another file's videos."""
        if repeated := [video for video in other.captions if video in self.captions]:
            raise InputError(
                f"{path} repeats {len(repeated)} videos of an earlier file ({listed(repeated)}); "
                "each video's captions must be in one file"
            )
        self.captions.update(other.captions)
        self.split_labels.update(other.split_labels)
        self.aliases.update(other.aliases)
        self.is_msrvtt |= other.is_msrvtt


@dataclass(frozen=True)
class Table:
    """A file's rows, each a mapping from heading to cell."""

    path: PathLike
    rows: Sequence[Row]
    lines: Sequence[int] = ()  # where each row is, in a file that has a row a line

    @cached_property
    def headings(self) -> list[str]:
        """Every heading that some row has, in the order first seen."""
        headings = list(dict.fromkeys(chain.from_iterable(self.rows)))
        check_width(headings, self.path)
        return headings

    def error(self, index: int, cause: str) -> InputError:
        place = f"line {self.lines[index]}" if self.lines else f"entry {index + 1}"
        return InputError(f"{self.path}, {place}: {cause}")

    def video_names(self, columns: Columns) -> list[str]:
        """Give each row's video, as the file spells it."""
        heading = columns.find_video(self.headings, self.rows, self.path)
        names: list[str] = []
        for row in self.rows:
            name = row.get(heading)
            if not isinstance(name, (str, int)) or not str(name).strip():
                raise self.error(len(names), f"no video is named under {heading!r}")
            names.append(name if isinstance(name, IntegerId) else composed(str(name).strip()))
        return names

    def to_annotations(self, columns: Columns) -> Annotations:
        """Group the rows' captions and splits by video."""
        if not self.rows:
            raise InputError(f"{self.path} holds no captions")
        names = self.video_names(columns)
        ids = identify(dict.fromkeys(names), self.path)
        corpus = Annotations({video: [] for video in ids.values()})
        headings = columns.find_captions(self.headings, self.rows, self.path)
        for name, captions in zip(names, self._captions(names, headings), strict=True):
            corpus.captions[ids[name]] += captions
        if split := columns.find_split(self.headings, self.path):
            for name, row in zip(names, self.rows, strict=True):
                if label := str(row.get(split) or "").strip():
                    corpus.split_labels.setdefault(ids[name], set()).add(label)
        return corpus

    def _captions(self, names: Sequence[str], headings: Sequence[str]) -> Iterable[list[str]]:
        count = 0
        for index, row in enumerate(self.rows):
            captions: list[str] = []
            try:
                for heading in headings:
                    captions += captions_in(row.get(heading))
            except ValueError as error:
                raise self.error(index, f"{names[index]} has {error}") from error
            if not captions:
                raise self.error(index, f"{names[index]} has no caption; add one or delete it")
            count += len(captions)
            if count > MAX_CAPTIONS:
                raise InputError(f"{self.path} is over the limit of {MAX_CAPTIONS:,} captions")
            yield captions


def captions_in(cell: object) -> list[str]:
    """Give the captions in a cell, which holds none, one or a list of them."""
    if isinstance(cell, str):
        if not (cell.startswith("[") and _LIST_IN_A_CELL.fullmatch(cell.rstrip())):
            caption = _caption(cell)
            return [caption] if caption else []
        cell = [_unquoted(quoted) for quoted in re.findall(_QUOTED, cell)]
    items = cell if isinstance(cell, list | tuple) else [cell]
    return [caption for item in items if item is not None and (caption := _caption(item))]


def _unquoted(quoted: str) -> str:
    """Read one item of a list that JSON, Python or NumPy has printed into a cell."""
    try:
        return json.loads(quoted)
    except json.JSONDecodeError:
        try:
            return ast.literal_eval(one_line(quoted))
        except SyntaxError as error:
            raise ValueError(f"a damaged list of captions ({error.msg})") from error


def _caption(item: object) -> str:
    if not isinstance(item, str):
        item = " ".join(_words(item))
    if len(item) > MAX_CAPTION_CHARACTERS:
        raise ValueError(f"a caption over the limit of {MAX_CAPTION_CHARACTERS:,} characters")
    return one_line(item)


def _words(item: object) -> Sequence[str]:
    if isinstance(item, list | tuple) and all(isinstance(word, str) for word in item):
        return item
    raise ValueError(f"a caption that is not text but of type {type(item).__name__}")
