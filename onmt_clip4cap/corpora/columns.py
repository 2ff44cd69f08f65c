"""Which of a table's columns hold the video, its captions and its split."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from onmt_clip4cap.corpora.ids import is_file_name
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.storage import PathLike

logger = logging.getLogger(__name__)

Row: TypeAlias = Mapping[str, Any]

MAX_COLUMNS = 1000

# Headings in order of preference, spelled as ``plain`` leaves them.
VIDEO_HEADINGS = (
    *("videoid", "video", "videoname", "videofile", "videofilename", "videopath"),
    *("filename", "file", "filepath", "path", "clipid", "clip", "clipname"),
    *("imageid", "vid", "vidid", "videos", "id", "name"),
)
VAGUE_HEADINGS = ("id", "name")  # these may be the caption's own, or its author's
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
        families: dict[str, list[str]] = {}
        for heading in headings:
            family = plain(heading).rstrip("0123456789").removesuffix("s")
            families.setdefault(family, []).append(heading)
        return next((families[name] for name in CAPTION_HEADINGS if name in families), [])

    def find_video(self, headings: Sequence[str], first_row: Row, path: PathLike) -> str:
        """Choose the video column. File names win over other ids: features are named by them."""
        candidates = self.video_headings(headings)
        if not candidates:
            raise _no_column(path, headings, "video", self.video)
        return max(candidates, key=lambda heading: is_file_name(str(first_row.get(heading))))

    def find_captions(self, headings: Sequence[str], path: PathLike) -> list[str]:
        for chosen in self.captions:
            if not headed(headings, [plain(chosen)]):
                raise _no_column(path, headings, "caption", chosen)
        found = self.caption_headings(headings)
        if not found:
            raise _no_column(path, headings, "caption", None)
        others = (heading for heading in headings if heading not in [*found, "tokenized"])
        if rivals := self.caption_headings(others):
            logger.warning(
                "%s: taking the captions from %s, not %s", path, listed(found), listed(rivals)
            )
        return found

    def find_split(self, headings: Sequence[str], path: PathLike) -> str | None:
        found = headed(headings, [plain(self.split)] if self.split else SPLIT_HEADINGS)
        if self.split and not found:
            raise _no_column(path, headings, "split", self.split)
        return found[0] if found else None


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
