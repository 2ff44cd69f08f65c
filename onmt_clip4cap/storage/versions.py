"""The format version that each stored file carries."""

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.storage import PathLike


def check_format_version(path: PathLike, found: object, supported: int) -> None:
    """Refuse a file that a later release wrote."""
    if not isinstance(found, int) or found > supported:
        raise InputError(
            f"{path} has format version {found}, but this release reads up to {supported}; "
            "upgrade onmt-clip4cap"
        )
