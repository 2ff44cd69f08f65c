"""The checkpoints under one ``-save_model``: whose they are, and saving more of them."""

import glob
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.model.building import checkpoint_weights
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.runs import claimed
from onmt_clip4cap.storage.torch_files import save_torch_file
from onmt_clip4cap.storage.writing import remove_partials, resolved
from onmt_clip4cap.training.checkpoints import Checkpoint, Provenance, first_not_finite

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunFiles:
    save_model: str

    @property
    def best(self) -> Path:
        return Path(f"{self.save_model}_best.pt")

    def step(self, step: int) -> Path:
        return Path(f"{self.save_model}_step_{step}.pt")

    def steps(self) -> list[Path]:
        """List the files of single steps, oldest first."""
        name = re.compile(re.escape(self.best.name.removesuffix("best.pt")) + r"step_(\d+)\.pt")
        found = {path: name.fullmatch(path.name) for path in self.best.parent.glob("*.pt")}
        return [path for _, path in sorted((int(x[1]), path) for path, x in found.items() if x)]

    def all(self) -> list[Path]:
        """List the files, with the one that the run has chosen last."""
        return self.steps() + ([self.best] if self.best.exists() else [])

    def hold(self, path: PathLike) -> bool:
        return resolved(path) in map(resolved, self.all())

    @contextmanager
    def claimed(self) -> Iterator[None]:
        folder, name = self.best.parent, self.best.name.removesuffix("_best.pt")
        with claimed(folder / f".{name}.lock", self.save_model, waits=True):
            remove_partials(folder, f"{glob.escape(name)}_step_[0-9]*.pt.*")
            yield


@dataclass
class Saver:
    """Saves a run's checkpoints, and removes those that ``-keep_checkpoint`` has no room for."""

    files: RunFiles
    fields: dict[str, Any]
    provenance: Provenance
    n_kept: int
    removable: list[Path]  # oldest first
    best_scores: Mapping[str, float]  # of the best checkpoint on disk

    def is_best(self, scores: Mapping[str, float], metric: str) -> bool:
        return metric in scores and scores[metric] > self.best_scores.get(metric, -1)

    def save_best(self, checkpoint: Checkpoint) -> None:
        _save(checkpoint, self.files.best)
        self.best_scores = last_scores(checkpoint)

    def save_step(self, checkpoint: Checkpoint, step: int) -> None:
        _save(checkpoint, self.files.step(step))
        self.removable.append(self.files.step(step))
        while 0 < self.n_kept < len(self.removable):
            self.removable.pop(0).unlink(missing_ok=True)


def last_scores(checkpoint: Checkpoint) -> Mapping[str, float]:
    validations = (checkpoint.get("optim") or {}).get("validations")
    return validations[-1][-1] if validations else {}


def _save(checkpoint: Checkpoint, path: Path) -> None:
    if name := first_not_finite(checkpoint_weights(checkpoint)):
        raise InputError(f"training diverged: {name} is not finite; lower -learning_rate")
    logger.info("Saving checkpoint %s", path)
    save_torch_file(checkpoint, path)
