"""Files on disk: users' text, whole-or-absent writes, and what may be written over."""

import os
from typing import TypeAlias

from onmt_clip4cap.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]


def check_format_version(path: PathLike, found: object, supported: int) -> None:
    """Refuse a file that a later release wrote."""
    if not isinstance(found, int) or found > supported:
        raise InputError(
            f"{path} has format version {found}, but this release reads up to {supported}; "
            "upgrade onmt-clip4cap"
        )
