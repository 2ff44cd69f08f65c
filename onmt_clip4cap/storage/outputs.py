"""The one rule for the file that a user names as a command's output.

It is none of the command's inputs, it replaces only a file of its own kind, and its name does not
promise another format than it gets.
"""

import codecs
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.writing import is_stream, resolved

VIDEO_EXTENSIONS = re.compile(
    r"\.(3g2|3gp|apng|asf|avi|divx|dv|f4v|flv|gif|h264|h265|hevc|ivf|m2ts|m2v|m4v|mkv|mov|mp4|mpeg"
    r"|mpg|mts|mxf|nut|ogg|ogv|qt|rm|rmvb|ts|vob|webm|wmv|y4m)",
    re.IGNORECASE,
)
CHECKPOINT = "checkpoint"
# Any other ending, such as .out or a language's code, promises nothing.
_FORMAT_ENDINGS = re.compile(
    "jsonl?|[ct]sv|srt|vtt|ass|html|tex|md|pdf|xml|yaml|png|jpe?g|xlsx?|ods|docx|parquet|np[yz]|pkl"
    "|safetensors|onnx|zip|gz"
)
_OTHER_ENDINGS = {"txt": "text", "htm": "html", "yml": "yaml", "ndjson": "jsonl"}
_OTHER_ENDINGS |= dict.fromkeys(["pt", "pth", "ckpt"], CHECKPOINT)


def check_output(
    output: PathLike,
    inputs: Iterable[PathLike | None],
    formats: Sequence[str] = ("text",),
    chosen: str | None = None,
    by_name: bool = True,
) -> str:
    """Refuse an output that breaks the rule, and return the format to write.

    Args:
        inputs: all files that the command reads.
        formats: those that the command writes, each called by its usual ending, or ``text`` or
            ``checkpoint``. The first is for a name that promises none.
        chosen: the format that an option asks for.
        by_name: whether the name's ending counts. A translation's ``.pt`` is Portuguese.
    """
    path = Path(output)
    if path.is_dir():
        raise InputError(f"{output} is a folder; name a file for the output")
    if is_stream(path):
        return chosen or formats[0]
    if any(_is_same_file(path, Path(source)) for source in inputs if source):
        raise InputError(f"{output} is one of the inputs; choose another name for the output")
    allowed = [chosen] if chosen else formats
    named = format_named_by(path) if by_name else None
    if named == "text" and named not in allowed and allowed[0] not in ("html", CHECKPOINT):
        named = None  # JSON or subtitles in a .txt file mislead nobody
    if named not in (None, *allowed):
        raise InputError(
            f"{output} is the name of a {named} file, but the output is {' or '.join(allowed)}; "
            "choose another name for it"
        )
    wanted = named or allowed[0]
    if path.exists() and (found := _kind_of(path)) not in (None, _kind_for(wanted)):
        raise InputError(
            f"{output} holds {found}, which would be lost; choose another name for the output"
        )
    return wanted


def format_named_by(path: Path) -> str | None:
    """Return the format that a name's ending promises, if any."""
    if VIDEO_EXTENSIONS.fullmatch(path.suffix):
        return "video"
    ending = path.suffix.lower()[1:]
    return ending if _FORMAT_ENDINGS.fullmatch(ending) else _OTHER_ENDINGS.get(ending)


def is_checkpoint(path: Path) -> bool:
    """Tell by a file's name, or else by its first bytes."""
    if named := format_named_by(path):
        return named == CHECKPOINT
    return path.is_file() and _kind_of(path) == _kind_for(CHECKPOINT)


def _is_same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return resolved(first) == resolved(second)


def _kind_for(format: str) -> str:
    return "a checkpoint or an archive" if format == CHECKPOINT else "text"


def _kind_of(path: Path) -> str | None:
    with path.open("rb") as stream:
        start = stream.read(2**16)
    if start.startswith((b"PK\x03\x04", b"\x80\x02\x8a\x0a")):  # torch's two containers
        return _kind_for(CHECKPOINT)
    if b"\0" in start and not start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "a video or other binary data"
    return "text" if start else None
