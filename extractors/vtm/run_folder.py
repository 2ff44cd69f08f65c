"""The files that a training run keeps, and takes up again after an interruption."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.extractors.backbones import Backbone
from onmt_clip4cap.extractors.vtm.updates import Updater
from onmt_clip4cap.extractors.vtm.weights import describe_tuned, read_tuned
from onmt_clip4cap.storage.writing import write_text
from onmt_clip4cap.torch_files import save_torch_file

BEST_NAME = "best.pt"
LAST_NAME = "last.pt"
HISTORY_NAME = "history.json"

Epoch = dict[str, Any]  # its number, its mean loss and its validation scores


@dataclass
class Progress:
    """How far a run has come."""

    step: int = 0
    losses: list[float] = field(default_factory=list)  # of the epoch under way
    history: list[Epoch] = field(default_factory=list)


@dataclass(frozen=True)
class RunFolder:
    """A run's folder, with all that its files say of it."""

    path: Path
    backbone: Backbone
    tuned_on: tuple[str, ...]
    identity: dict[str, Any]  # what must be the same for the run to be resumed

    def resume(self, updater: Updater) -> Progress:
        """Restore the weights and the optimizer, if the run has begun."""
        last = self.path / LAST_NAME
        if not last.exists():
            return Progress()
        saved = read_tuned(last)
        was = saved.get("identity", {})
        if differences := [key for key, value in self.identity.items() if was.get(key) != value]:
            changes = listed([f"{key} {was.get(key)}" for key in differences])
            raise InputError(
                f"{self.path} holds a run with {changes}; repeat those to resume it, "
                "or train into another folder"
            )
        self.backbone.model.load_state_dict(saved["state_dict"])
        updater.load_state_dict(saved["updater"])
        return Progress(**saved["progress"])

    def save_history(self, history: list[Epoch]) -> None:
        write_text(self.path / HISTORY_NAME, json.dumps(history, indent=2) + "\n")

    def save_best(self) -> None:
        save_torch_file(describe_tuned(self.backbone, self.tuned_on), self.path / BEST_NAME)

    def save_last(self, updater: Updater, progress: Progress) -> None:
        content = describe_tuned(self.backbone, self.tuned_on)
        content.update(
            identity=self.identity, updater=updater.state_dict(), progress=asdict(progress)
        )
        save_torch_file(content, self.path / LAST_NAME)


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder, and clear away what a killed one was writing."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"another run is training into {folder}") from None
    with lock:
        if (folder / BEST_NAME).exists() and not (folder / HISTORY_NAME).exists():
            raise InputError(f"{folder / BEST_NAME} would be overwritten; use another folder")
        for partial in folder.glob(".*.partial"):
            partial.unlink()
        yield
