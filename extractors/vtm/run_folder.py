"""The files that a training run keeps, and takes up again after an interruption.

``last.pt`` is always written first, and the other two follow from it. So a folder that has those
without it is never an interrupted run, and resuming can make up for a kill between the writes.
"""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.extractors.backbones.backbone import Backbone
from onmt_clip4cap.extractors.backbones.tuned import describe_tuned, read_tuned
from onmt_clip4cap.extractors.vtm.updates import MatcherUpdater
from onmt_clip4cap.storage.runs import Identity, check_same_run
from onmt_clip4cap.storage.torch_files import save_torch_file
from onmt_clip4cap.storage.writing import write_text

BEST_NAME = "best.pt"
LAST_NAME = "last.pt"
HISTORY_NAME = "history.json"
_REMEDY = "train into another folder, or pass --overwrite"

Epoch = dict[str, Any]  # its number, its mean loss and its validation scores


@dataclass
class Progress:
    """How far a run has come."""

    step: int = 0
    losses: list[float] = field(default_factory=list)  # of the epoch under way
    history: list[Epoch] = field(default_factory=list)

    @property
    def is_at_best(self) -> bool:
        """Whether the present weights are those of the best epoch so far."""
        if self.losses or not self.history:
            return False
        return max(self.history, key=_merit) is self.history[-1]


def _merit(epoch: Epoch) -> tuple[float, ...]:
    """Order by text-to-video R@1, as CLIP4Clip does, then by mean rank.

    Of equal epochs the latest wins, but the starting weights have to be beaten.
    """
    scores, number = epoch.get("text_to_video"), epoch["epoch"]
    return (scores["R@1"], -scores["MnR"], number == 0, number) if scores else (number,)


@dataclass
class RunFolder:
    """A run's folder, with all that its files say of it."""

    path: Path
    identity: Identity
    backbone: Backbone
    start_tuned_on: tuple[str, ...]  # the videos that the starting weights have seen
    tuned_on: tuple[str, ...]  # those, and this run's
    kept_epoch: int | None = None  # the one in best.pt
    _holds_another_run: bool = False

    def resume(self, updater: MatcherUpdater, overwrite: bool) -> Progress | None:
        """Restore the weights and the optimizer, if this run has begun.

        Another run's files are refused or, with ``overwrite``, stay until the first save.
        """
        try:
            last = self._read_own_run()
        except InputError:
            if not overwrite:
                raise
            self._holds_another_run, self.kept_epoch = True, None
            return None
        if last is None:
            return None
        try:
            self.backbone.model.load_state_dict(last["state_dict"])
            updater.load_state_dict(last["updater"])
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"{self.path / LAST_NAME} does not fit the weights that this run trains; "
                "to go on from it, give it as --vtm and train into another folder"
            ) from error
        return Progress(**last["progress"])

    def save(self, updater: MatcherUpdater, progress: Progress) -> None:
        if self._holds_another_run:
            for name in (BEST_NAME, HISTORY_NAME):
                (self.path / name).unlink(missing_ok=True)
            self._holds_another_run = False
        state = {"updater": updater.state_dict(), "progress": asdict(progress)}
        save_torch_file(self._weights(progress) | state, self.path / LAST_NAME)
        self.save_results(progress)

    def save_results(self, progress: Progress) -> None:
        """Bring ``best.pt`` and the history up to the point that ``last.pt`` holds."""
        if progress.is_at_best and (epoch := progress.history[-1]["epoch"]) != self.kept_epoch:
            save_torch_file(self._weights(progress) | {"epoch": epoch}, self.path / BEST_NAME)
            self.kept_epoch = epoch
        history = [entry | {"run": short_digest(self.identity)} for entry in progress.history]
        write_text(self.path / HISTORY_NAME, json.dumps(history, indent=2) + "\n")

    def _weights(self, progress: Progress) -> dict[str, Any]:
        tuned_on = self.tuned_on if progress.step else self.start_tuned_on
        return describe_tuned(self.backbone, tuned_on) | {"identity": self.identity}

    def _read_own_run(self) -> dict[str, Any] | None:
        """Return the content of ``last.pt``, or nothing for a new run, or refuse the folder."""
        names = [x for x in (LAST_NAME, BEST_NAME, HISTORY_NAME) if (self.path / x).exists()]
        if not names:
            return None
        last = self._read_own(LAST_NAME) if LAST_NAME in names else {}
        if "progress" not in last:
            raise InputError(
                f"{self.path} holds {listed(names)}, but no {LAST_NAME} to resume from; {_REMEDY}"
            )
        progress = Progress(**last["progress"])
        if BEST_NAME in names:
            self.kept_epoch = self._read_own(BEST_NAME).get("epoch")
        elif progress.history and not progress.is_at_best:
            raise InputError(f"{self.path / BEST_NAME} is missing; put it back, {_REMEDY}")
        return last

    def _read_own(self, name: str) -> dict[str, Any]:
        saved = read_tuned(self.path / name)
        found = {**self.identity, **saved.get("identity", {})}  # older files record less
        check_same_run(found, self.identity, self.path, _REMEDY)
        return saved


def short_digest(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:12]
