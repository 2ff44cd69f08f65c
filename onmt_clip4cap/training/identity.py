"""A run's identity, and what a command may do with the checkpoints that it finds in its way."""

import hashlib
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.storage.runs import Start, check_same_run
from onmt_clip4cap.training import options
from onmt_clip4cap.training.checkpoints import Checkpoint, Provenance, load_checkpoint, steps_done
from onmt_clip4cap.training.data import Data
from onmt_clip4cap.training.origin import Origin, was_trained_on
from onmt_clip4cap.training.run_files import RunFiles, last_scores


@dataclass(frozen=True)
class Found:
    """What a run has already saved."""

    latest: Checkpoint = field(default_factory=dict)
    best_scores: Mapping[str, float] = field(default_factory=dict)
    is_given_up: bool = False  # the files are another run's, and ``-overwrite`` lets them go


def identity_of(opt: Namespace, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return all that decides a run's weights: its data, its start, and most of its options."""
    names = options.stock_defaults().keys() - options.JOB - options.WATCHING
    values = {name: value for name, value in vars(opt).items() if name in names}
    values["batch_size"] *= opt.world_size  # however many processes share it
    if values["seed"] < 0:  # any will do
        del values["seed"]
    return {**inputs, **{f"-{name}": value for name, value in values.items()}}


def run_id(opt: Namespace, inputs: Mapping[str, Any]) -> str:
    identity = sorted(identity_of(opt, inputs).items())
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]


def find_own_work(
    files: RunFiles, opt: Namespace, inputs: Mapping[str, Any], origin: Origin, data: Data
) -> Found:
    """Return what this same run has saved, and refuse another run's files.

    A run may also go on from its latest checkpoint with other options, which replaces nothing.
    """
    if not files.all():
        return Found()
    holds_start = bool(origin.checkpoint) and files.hold(origin.source)
    if holds_start and origin.start is Start.FROM_WEIGHTS:
        raise InputError(
            f"this run would replace the checkpoints of {origin.source}; change -save_model"
        )
    try:
        best = load_checkpoint(files.best) if files.best.exists() else {}
        candidates = [*map(load_checkpoint, files.steps()[-1:]), best]
        found = Found(max(filter(None, candidates), key=steps_done), last_scores(best))
        if not _goes_on_from(found, origin, inputs):
            _check_is_same(found.latest, files, identity_of(opt, inputs), data)
            return found
    except InputError:
        if opt.overwrite and not holds_start:
            return Found(is_given_up=True)
        raise
    return Found(best_scores=found.best_scores)


def _goes_on_from(found: Found, origin: Origin, inputs: Mapping[str, Any]) -> bool:
    if origin.start is not Start.RESUMED or origin.steps_done != steps_done(found.latest):
        return False
    run, validation = Provenance.of(found.latest).run, inputs["validation data"]
    can_judge_best = not found.best_scores or run.get("validation data", validation) == validation
    return run["id"] == Provenance.of(origin.checkpoint).run["id"] and can_judge_best


def _check_is_same(latest: Checkpoint, files: RunFiles, wanted: dict[str, Any], data: Data) -> None:
    remedy = "choose another -save_model, or delete it with -overwrite"
    if not latest.get("optim") or latest["opt"].model_type != "vec":
        raise InputError(f"{files.all()[-1]} is in this run's way; {remedy}")
    recorded = {key: value for key, value in Provenance.of(latest).run.items() if value is not None}
    if not was_trained_on(latest, data):
        recorded.setdefault("training data", "other than these")
    found = identity_of(latest["opt"], recorded)
    if steps := files.steps():
        remedy += f". To go on with that run under other options, add -train_from {steps[-1]}"
    # What an earlier release did not record cannot differ.
    comparable = {key: value for key, value in wanted.items() if key in found and value is not None}
    check_same_run(found, comparable, f"-save_model {files.save_model}", remedy)
