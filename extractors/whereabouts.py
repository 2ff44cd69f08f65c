"""Where this user last loaded each set of tuned weights from.

Features and checkpoints record only the weights' digest. They can so be given away without a
private path, and a stranger's file has no say in which file is opened.
"""

import re
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path

from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.writing import written_aside


def remember_tuned(digest: str, path: PathLike) -> None:
    """Note where the weights are. If the note cannot be written, they are asked for later."""
    with suppress(OSError), written_aside(_note(digest)) as stream:
        stream.write(bytes(Path(path).resolve()))


def recall_tuned(digest: str) -> Path | None:
    """Return the file that these weights were last loaded from, if it still exists."""
    if not (re.fullmatch("[0-9a-f]{64}", digest) and _note(digest).is_file()):
        return None
    path = Path(_note(digest).read_bytes().decode(errors="surrogateescape"))
    return path if path.is_file() else None


def _note(digest: str) -> Path:
    return user_state_path("onmt-clip4cap") / "tuned" / digest
