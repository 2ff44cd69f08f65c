"""Waits for OpenNMT-py to be imported, then registers the plugin.

Every Python process loads this module at start-up, through ``onmt_clip4cap.pth``, so it imports
only what Python has loaded already.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType
    from typing import Any

PATCHED_MODULES = (
    "onmt",
    "onmt.bin.preprocess",
    "onmt.bin.train",
    "onmt.bin.translate",
    "onmt.bin.average_models",
    "onmt.bin.release_model",
)


class PatchingLoader:
    """Loads a module as usual, and then patches it."""

    def __init__(self, loader: "Any"):
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        from onmt_clip4cap.plugin.registration import load_and_patch

        load_and_patch(module, self._loader.exec_module)

    def get_code(self, name: str) -> "CodeType":
        """Make ``python -m onmt.bin.train`` run the patched module, not a fresh copy."""
        return compile(f"from {name} import main; main()", name, "exec")


class Finder:
    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in PATCHED_MODULES or os.environ.get("ONMT_CLIP4CAP") == "0":
            return None
        for finder in sys.meta_path:
            if not isinstance(finder, Finder) and (spec := finder.find_spec(name, path, target)):
                spec.loader = PatchingLoader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


def install() -> None:
    if not any(isinstance(finder, Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, Finder())
