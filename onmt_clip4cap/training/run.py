"""One process's part in a run: from plain options to the checkpoint that the run chooses."""

import logging
import secrets
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from onmt.models import NMTModel

from onmt_clip4cap.devices import choose_dtype
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.metrics.score_files import references_of
from onmt_clip4cap.model.building import build_model, is_clip4cap
from onmt_clip4cap.model.growth import build_grown
from onmt_clip4cap.model.vocabulary import Vocabulary
from onmt_clip4cap.processes import Process
from onmt_clip4cap.storage.runs import Start
from onmt_clip4cap.training.batches import BatchPlan, Examples
from onmt_clip4cap.training.checkpoints import (
    make_provenance,
    run_of,
    steps_done,
    trained_on,
    trained_videos_of,
)
from onmt_clip4cap.training.data import Data, describe
from onmt_clip4cap.training.fine_tuning import begin_from_weights
from onmt_clip4cap.training.identity import Found, find_own_work, run_id
from onmt_clip4cap.training.leaks import describe_leak
from onmt_clip4cap.training.losses import Loss, build_loss
from onmt_clip4cap.training.options import Options
from onmt_clip4cap.training.origin import Origin, find_origin
from onmt_clip4cap.training.run_files import RunFiles, Saver
from onmt_clip4cap.training.self_critical import SelfCriticalLoss, one_caption_a_video
from onmt_clip4cap.training.settings import Settings
from onmt_clip4cap.training.shards import join_corpora
from onmt_clip4cap.training.trainer import Trainer
from onmt_clip4cap.training.validation import Validator

logger = logging.getLogger(__name__)

References = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Run:
    """A run as its command describes it, whatever has been saved of it so far."""

    opt: Namespace
    data: Data
    origin: Origin
    plan: BatchPlan
    references: References  # of the validation videos, if their captions are scored

    @classmethod
    def of(cls, given: Options, device: torch.device, process: Process) -> "Run":
        """Read and check all input."""
        data = Data.load(given["data"], given.get("data_ids", [None]))
        origin = find_origin(given, data)
        settings = Settings(given, origin, data, process.world_size)
        plan = _plan_batches(settings.for_batches(), data, Vocabulary(origin.fields), device)
        opt = settings.for_run(plan)
        _check_validation_videos(opt, data, origin)
        return cls(opt, data, origin, plan, _references(opt, data, origin))

    @cached_property
    def inputs(self) -> dict[str, Any]:
        valid = self.data.valid
        return {
            "training data": self.data.description,
            "validation data": describe(valid, [*self.references.values()]) if valid else "absent",
            "starting weights": self.origin.description,
        }


def train(given: Options, device: torch.device, process: Process) -> int:
    """Start or resume a run. Return the signal that cut it short, or 0."""
    run, files = Run.of(given, device, process), RunFiles(given["save_model"])
    with ExitStack() as resources:
        if process.is_main:
            resources.enter_context(files.claimed())
        if process.world_size > 1:
            dist.barrier()
        found = find_own_work(files, run.opt, run.inputs, run.origin, run.data)
        run.opt.seed = _agree_on_seed(run.opt.seed, found or Found(), files, process)
        validator = _build_validator(run, device)
        if validator:
            resources.enter_context(closing(validator))
        trainer = _build_trainer(run, files, found or Found(), validator, process)
        if process.is_main and found is None:
            for path in files.all():
                path.unlink()
        if run.origin.start is Start.FROM_WEIGHTS and not steps_done((found or Found()).latest):
            begin_from_weights(trainer, run.origin, run.data)
        signal = trainer.train()
        if not signal and validator and trainer.saver.best_scores:
            _log_choice(trainer, validator.metric)
        return signal


def _plan_batches(
    opt: Namespace, data: Data, vocabulary: Vocabulary, device: torch.device
) -> BatchPlan:
    _ = data.word_weights  # before the features are copied: both take room
    parts = list(map(one_caption_a_video, data.parts)) if opt.scst else data.parts
    examples = Examples(join_corpora(parts, data.name), vocabulary, opt, device)
    batch_size = max(opt.batch_size // opt.captions_per_video, 1) if opt.scst else opt.batch_size
    if len(examples) < opt.world_size:
        raise InputError(f"{data.name} has fewer captions than the job has processes")
    return BatchPlan(
        examples,
        batch_size=batch_size * opt.world_size,
        counts_tokens=opt.batch_type == "tokens",
        captions_per_video=opt.captions_per_video,
        sorts_by_frames=not is_clip4cap(opt),
        corpus_sizes=[len(part.captions) for part in parts],
        corpus_weights=opt.data_weights,
        n_processes=opt.world_size,
        seed=max(opt.seed, 0),
    )


def _trained_videos(data: Data, origin: Origin) -> np.ndarray:
    return np.union1d(data.train.digests, trained_videos_of(origin.checkpoint))


def _check_validation_videos(opt: Namespace, data: Data, origin: Origin) -> None:
    valid, trained = data.valid, _trained_videos(data, origin)
    if opt.valid_refs and not (valid and valid.video_ids):
        raise InputError(
            "-valid_refs needs validation videos with their ids: run onmt_preprocess with "
            "-valid_src and -valid_tgt, and with the plugin on"
        )
    if opt.valid_refs and valid and len(set(valid.video_ids)) < len(valid.video_ids):
        raise InputError(f"-valid_refs cannot tell apart videos of {data.name} that share an id")
    if opt.early_stopping > 0 and not valid:
        raise InputError(f"-early_stopping needs validation data, and {data.name} has none")
    if valid and not opt.allow_tuned_videos:
        if data.train.manifest:
            data.train.manifest.weights.refuse_tuned_videos(valid.video_ids, "-allow_tuned_videos")
        if leak := describe_leak(valid.digests, valid.video_ids, trained, "the model"):
            raise InputError(
                f"in the validation data of {data.name}, {leak}; leave them out, or pass "
                "-allow_tuned_videos"
            )


def _references(opt: Namespace, data: Data, origin: Origin) -> References:
    """A run that began with other weights always has some, so that it can be held to its start."""
    if data.valid and opt.valid_refs:
        return references_of(data.valid.video_ids, "the validation data", opt.valid_refs)
    if data.valid and origin.began_with_weights:
        return data.valid.references()
    return {}


def _agree_on_seed(seed: int, found: Found, files: RunFiles, process: Process) -> int:
    if seed < 0:
        seed = found.latest["opt"].seed if found.latest else secrets.randbits(31)
    views: list[Any] = [(seed, steps_done(found.latest))] * process.world_size
    if process.world_size > 1:
        dist.all_gather_object(views, views[0])
    if len({step for _, step in views}) > 1:
        raise InputError(f"to resume, every machine must see the same {files.best.parent}")
    return views[0][0]


def _training_dtype(opt: Namespace, device: torch.device) -> torch.dtype:
    if opt.model_dtype == "fp16" and device.type == "cpu":
        return torch.float32  # as in stock OpenNMT-py
    return choose_dtype(opt.model_dtype, device)


def _build_validator(run: Run, device: torch.device) -> Validator | None:
    if run.data.valid is None:
        return None
    examples = Examples(run.data.valid, Vocabulary(run.origin.fields), run.opt, device)
    return Validator(examples, run.references, run.opt, _training_dtype(run.opt, device))


def _build_model(run: Run, found: Found) -> NMTModel:
    opt, origin = run.opt, run.origin
    torch.manual_seed(opt.seed)
    if steps_done(found.latest):
        return build_model(opt, origin.fields, found.latest)
    if origin.start is Start.FROM_WEIGHTS:
        return build_grown(opt, origin.fields, origin.checkpoint)
    model = build_model(opt, origin.fields, origin.checkpoint or None)
    if origin.pretrained:
        origin.pretrained.load_into(model)
    return model


def _build_loss(run: Run, model: NMTModel) -> Loss:
    if not run.opt.scst:
        return build_loss(model, run.origin.fields, run.opt)
    references = run.data.train.captions_by_video()
    vocabulary = Vocabulary(run.origin.fields)
    return SelfCriticalLoss(model, vocabulary, references, run.opt.captions_per_video)


def _build_saver(run: Run, files: RunFiles, found: Found) -> Saver:
    opt, data, origin = run.opt, run.data, run.origin
    before = found.latest or (origin.checkpoint if origin.start is Start.RESUMED else None)
    provenance = make_provenance(
        data.train.manifest or trained_on(origin.checkpoint),
        data.word_weights,
        _trained_videos(data, origin),
        {"id": run_of(before)["id"] if before else run_id(opt, run.inputs), **run.inputs},
    )
    # Steps that were saved to be kept stay, and so does the file that this command reads.
    was_pruning = before and vars(before["opt"]).get("keep_checkpoint") == opt.keep_checkpoint
    earlier = files.steps() if was_pruning else []
    removable = [path for path in earlier if not (origin.source and path.samefile(origin.source))]
    return Saver(
        files, origin.fields, provenance, opt.keep_checkpoint, removable, found.best_scores
    )


def _build_trainer(
    run: Run, files: RunFiles, found: Found, validator: Validator | None, process: Process
) -> Trainer:
    opt, origin, plan = run.opt, run.origin, replace(run.plan, seed=run.opt.seed)
    loss, dtype = (
        _build_loss(run, _build_model(run, found)),
        _training_dtype(opt, plan.examples.device),
    )
    trainer = Trainer(opt, loss, plan, validator, _build_saver(run, files, found), dtype, process)
    _log_plan(run, trainer, Start.RESUMED if steps_done(found.latest) else origin.start)
    if step := steps_done(found.latest):
        trainer.resume(found.latest["optim"])
        if not files.step(step).exists():  # a kill came between the best's file and this one
            trainer.save_if_due(step)
    elif origin.start is Start.RESUMED:
        state, validation = origin.checkpoint["optim"], run.inputs["validation data"]
        if run_of(origin.checkpoint).get("validation data", validation) != validation:
            state = state | {"validations": []}
        trainer.resume(state, with_moments=opt.reset_optim != "states")
    return trainer


def _log_plan(run: Run, trainer: Trainer, start: Start) -> None:
    opt, corpus = run.opt, run.data.train
    n_parameters = sum(parameter.numel() for parameter in trainer.loss.model.parameters())
    lines = [
        f"{len(corpus.captions)} captions of {len(corpus.features)} videos; "
        f"{opt.vocab_size} tokens; {run.plan.steps_per_epoch(max(opt.accum_count))} steps an epoch",
        f"{opt.encoder_type} encoder and {opt.decoder_type} decoder, {opt.enc_layers} + "
        f"{opt.dec_layers} layers, {opt.dec_rnn_size} wide, {n_parameters} parameters",
        f"{opt.train_steps} steps of {opt.optim} at rate {opt.learning_rate:g}, batch "
        f"{opt.batch_size}, feature dropout {opt.feature_dropout:g}, seed {opt.seed}",
        f"This run is {start.value}; computing on {trainer.device} in {trainer.dtype}",
    ]
    for line in lines:
        logger.info(line)


def _log_choice(trainer: Trainer, metric: str) -> None:
    best, files = trainer.saver.best_scores, trainer.saver.files
    if not any(validation.scores == best for validation in trainer.history):
        logger.warning(
            "No step beat the start by validation %s, so %s is from before the first step",
            *(metric, files.best),
        )
