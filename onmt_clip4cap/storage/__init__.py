"""Files on disk: users' text, whole-or-absent writes, and what may be written over."""

import os
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]
