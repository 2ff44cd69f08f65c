"""Which of a table's columns hold the video, its captions and its split."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from onmt_clip4cap.corpora.ids import is_file_name, looks_like_video
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.storage import PathLike

Row: TypeAlias = Mapping[str, Any]

MAX_COLUMNS = 1000

# Headings in order of preference, spelled as ``plain`` leaves them.
VIDEO_HEADINGS = (
    *("videoid", "video", "videoname", "videofile", "videofilename", "videopath"),
    *("filename", "file", "filepath", "path", "clipid", "clip", "clipname"),
    *("imageid", "vid", "vidid", "videos", "youtubeid", "ytid", "id", "name"),
)
VAGUE_HEADINGS = ("id", "name")  # these may be the caption's own, or its author's
_MAY_NAME_VIDEOS = re.compile("video|clip|movie|film|file|youtube|(id|name|key|url)$")
CAPTION_HEADINGS = (
    *("caption", "sentence", "encap", "description", "reference", "ref", "text", "tokenized"),
)
SPLIT_HEADINGS = ("split", "subset", "set", "partition")
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def plain(heading: str) -> str:
    """Drop case and punctuation, so that ``Video ID`` is ``video_id``."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", str(heading)).casefold())


def headed(headings: Iterable[str], wanted: Sequence[str]) -> list[str]:
    """Pick the headings that spell one of ``wanted``, in the order of ``wanted``."""
    spellings = [(plain(heading), heading) for heading in headings]
    return [heading for name in wanted for spelling, heading in spellings if spelling == name]


@dataclass(frozen=True)
class Columns:
    """The headings that a user chose; those left out are recognised by their names."""

    video: str | None = None
    captions: Sequence[str] = ()
    split: str | None = None

    def video_headings(self, headings: Iterable[str]) -> list[str]:
        """Give the candidates for the video column, the likeliest first."""
        return headed(headings, [plain(self.video)] if self.video else VIDEO_HEADINGS)

    def caption_headings(self, headings: Iterable[str]) -> list[str]:
        """Give the caption column, or a family such as ``caption_1``, ``caption_2``."""
        if self.captions:
            return headed(headings, [plain(heading) for heading in self.captions])
        return next(iter(_caption_families(headings).values()), [])

    def find_video(self, headings: Sequence[str], rows: Sequence[Row], path: PathLike) -> str:
        """Choose the video column. File names win over other ids: features are named by them."""
        candidates = self.video_headings(headings)
        if not candidates:
            raise _no_column(path, headings, "video", self.video)
        best = max(candidates, key=lambda heading: is_file_name(str(rows[0].get(heading))))
        if not self.video and (rivals := self._video_rivals(best, headings, rows)):
            raise _ambiguous(path, [best, *rivals], "video")
        return best

    def _video_rivals(self, best: str, headings: Sequence[str], rows: Sequence[Row]) -> list[str]:
        """Give the columns that may just as well name the videos."""
        taken = [best, *self.caption_headings(headings), self._split_heading(headings)]
        others = [h for h in headings if h not in taken and rows[0].get(h) not in (None, "")]
        first = str(rows[0].get(best))
        if plain(best) not in VAGUE_HEADINGS or is_file_name(first):
            named = (h for h in self.video_headings(others) if plain(h) not in VAGUE_HEADINGS)
            return [heading for heading in named if not _group_alike(best, heading, rows)]
        return [
            heading
            for heading in others
            if _MAY_NAME_VIDEOS.search(plain(heading))
            # Numbers may only count the rows, beside ids under a heading that we do not know.
            or (first.isdigit() and _is_a_word(rows[0][heading]))
            or is_file_name(str(rows[0][heading]))
        ]

    def find_captions(
        self, headings: Sequence[str], rows: Sequence[Row], path: PathLike
    ) -> list[str]:
        """Choose the caption columns. Only the heading ``caption`` is sure to hold captions."""
        for chosen in self.captions:
            if not headed(headings, [plain(chosen)]):
                raise _no_column(path, headings, "caption", chosen)
        families = _caption_families(headings)
        if self.captions or "caption" in families:
            return self.caption_headings(headings)
        worded = {name: found for name, found in families.items() if _has_words(found, rows)}
        if len(worded) > 1:
            worded.pop("tokenized", None)  # the same captions over again
        if len(worded) > 1:
            raise _ambiguous(path, [found[0] for found in worded.values()], "caption")
        if not worded:
            raise _no_column(path, headings, "caption", None)
        return worded.popitem()[1]

    def find_split(self, headings: Sequence[str], path: PathLike) -> str | None:
        found = self._split_heading(headings)
        if self.split and not found:
            raise _no_column(path, headings, "split", self.split)
        return found

    def _split_heading(self, headings: Sequence[str]) -> str | None:
        return next(
            iter(headed(headings, [plain(self.split)] if self.split else SPLIT_HEADINGS)), None
        )


def _caption_families(headings: Iterable[str]) -> dict[str, list[str]]:
    """Group the usual caption headings, the likeliest first, with their plurals and numbers."""
    families: dict[str, list[str]] = {}
    for heading in headings:
        family = plain(heading).rstrip("0123456789").removesuffix("s")
        families.setdefault(family, []).append(heading)
    return {name: families[name] for name in CAPTION_HEADINGS if name in families}


def _has_words(headings: Sequence[str], rows: Sequence[Row]) -> bool:
    """Tell captions from columns that are empty or hold only codes, such as ``A-17``."""
    cells = (str(row.get(heading) or "") for row in rows for heading in headings)
    return any(cell and not (cell.isascii() and looks_like_video(cell)) for cell in cells)


def _is_a_word(cell: object) -> bool:
    """Tell one word or code from a sentence, a list and a measurement."""
    return isinstance(cell, str) and " " not in cell and any(map(str.isalpha, cell))


def _group_alike(first: str, second: str, rows: Sequence[Row]) -> bool:
    """Tell whether two columns are two names for the same things."""
    pairs = {(str(row.get(first)), str(row.get(second))) for row in rows}
    return all(len(set(cells)) == len(pairs) for cells in zip(*pairs, strict=True))


def check_width(headings: Sequence[str], path: PathLike) -> None:
    if len(headings) > MAX_COLUMNS:
        raise InputError(f"{path} is over the limit of {MAX_COLUMNS} columns")


def _no_column(
    path: PathLike, headings: Sequence[str], role: str, chosen: str | None
) -> InputError:
    found = listed([repr(str(heading)[:40]) for heading in headings])
    if chosen:
        return InputError(f"{path} has no column {chosen!r}; its columns are {found}")
    return InputError(
        f"{path} has no {role} column among {found}; head one {role!r}, or name it with "
        f"`clip4cap prepare table --{role}-column`"
    )


def _ambiguous(path: PathLike, headings: Sequence[str], role: str) -> InputError:
    return InputError(
        f"{path} has more than one column that may hold the {role}s: "
        f"{listed([repr(str(heading)[:40]) for heading in headings])}; remove the wrong ones, or "
        f"name the right one with `clip4cap prepare table --{role}-column`"
    )
