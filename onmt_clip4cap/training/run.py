"""One process's part in a run: from plain options to the checkpoint that the run chooses."""

import logging
import secrets
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from onmt_clip4cap.compute.devices import choose_dtype
from onmt_clip4cap.compute.processes import Process, check_same_step, gathered
from onmt_clip4cap.corpora.references import references_of
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.model.building import build_model, is_clip4cap
from onmt_clip4cap.model.growth import grown
from onmt_clip4cap.model.vocabulary import Vocabulary
from onmt_clip4cap.storage.runs import Start
from onmt_clip4cap.storage.writing import resolved
from onmt_clip4cap.training.batches import BatchPlan, Examples
from onmt_clip4cap.training.checkpoints import Provenance, steps_done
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
from onmt_clip4cap.training.trainer import OnStep, Trainer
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


def train(given: Options, device: torch.device, process: Process, on_step: OnStep | None) -> int:
    """Start or resume a run. Return the signal that cut it short, or 0."""
    with ExitStack() as resources:
        return _set_up(Run.of(given, device, process), process, resources).train(on_step)


def _set_up(run: Run, process: Process, resources: ExitStack) -> Trainer:
    opt, origin, files = run.opt, run.origin, RunFiles(run.opt.save_model)
    if process.is_main:
        resources.enter_context(files.claimed())
    gathered(None)  # the others look only once the main process has the files
    found = find_own_work(files, opt, run.inputs, origin, run.data)
    check_same_step(steps_done(found.latest), files.best.parent)
    if opt.seed < 0:
        opt.seed = gathered(found.latest["opt"].seed if found.latest else secrets.randbits(31))[0]
    if steps_done(found.latest):
        origin = replace(origin, start=Start.RESUMED, checkpoint=found.latest)

    device, validator = run.plan.examples.device, None
    is_unsuited = opt.model_dtype == "fp16" and device.type == "cpu"  # as in stock OpenNMT-py
    dtype = choose_dtype("fp32" if is_unsuited else opt.model_dtype, device)
    if run.data.valid:
        examples = Examples(run.data.valid, Vocabulary(origin.fields), opt, device)
        validator = Validator(examples, run.references, opt, dtype)
        resources.callback(validator.close)
    loss, saver = _build_loss(run, origin), _build_saver(run, origin, files, found)
    trainer = Trainer(opt, loss, replace(run.plan, seed=opt.seed), validator, saver, dtype, process)
    _log_plan(run, trainer, origin.start)

    if process.is_main and found.is_given_up:
        for path in files.all():
            path.unlink()
    if origin.start is Start.FROM_WEIGHTS:
        begin_from_weights(trainer, origin, run.data)
    elif origin.start is Start.RESUMED:
        state, validation = origin.checkpoint["optim"], run.inputs["validation data"]
        if Provenance.of(origin.checkpoint).run.get("validation data", validation) != validation:
            state = state | {"validations": []}
        trainer.resume(state, with_moments=bool(found.latest) or opt.reset_optim != "states")
        if found.latest and not files.step(origin.steps_done).exists():
            trainer.save_if_due(origin.steps_done)  # a kill came after the best's file was saved
    return trainer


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
    return np.union1d(data.train.digests, Provenance.of(origin.checkpoint).trained_videos)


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


def _build_loss(run: Run, origin: Origin) -> Loss:
    opt = run.opt
    torch.manual_seed(opt.seed)
    model = build_model(opt, origin.fields, grown(origin.checkpoint, opt.vocab_size))
    if origin.start is Start.FRESH and origin.pretrained:
        origin.pretrained.load_into(model)
    if origin.start is Start.FRESH and origin.lexicon:
        origin.lexicon.load_into(model, origin.fields)
    if origin.start is Start.FROM_WEIGHTS and opt.lexicon_boost:
        counts = run.plan.examples.token_counts(opt.vocab_size)
        model.decoder.lexicon.favour(counts, opt.lexicon_boost)
    if not opt.scst:
        return build_loss(model, origin.fields, opt)
    references = run.data.train.captions_by_video()
    return SelfCriticalLoss(model, Vocabulary(origin.fields), references, opt.captions_per_video)


def _build_saver(run: Run, origin: Origin, files: RunFiles, found: Found) -> Saver:
    opt, data, is_resumed = run.opt, run.data, origin.start is Start.RESUMED
    provenance = Provenance(
        data.train.manifest or Provenance.of(origin.checkpoint).manifest,
        data.word_weights,
        _trained_videos(data, origin),
        {
            "id": Provenance.of(origin.checkpoint).run["id"]
            if is_resumed
            else run_id(opt, run.inputs)
        }
        | run.inputs,
    )
    # Steps that were saved to be kept stay, and so does the file that this command reads.
    was_pruning = is_resumed and origin.options.get("keep_checkpoint") == opt.keep_checkpoint
    earlier = files.steps() if was_pruning and not found.is_given_up else []
    removable = [path for path in earlier if resolved(path) != resolved(origin.source)]
    return Saver(
        files, origin.fields, provenance, opt.keep_checkpoint, removable, found.best_scores
    )


def _log_plan(run: Run, trainer: Trainer, start: Start) -> None:
    opt, corpus = run.opt, run.data.train
    n_parameters = sum(parameter.numel() for parameter in trainer.loss.model.parameters())
    n_steps = run.plan.steps_per_epoch(max(opt.accum_count))
    for line in [
        f"{len(corpus.captions)} captions of {len(corpus.features)} videos; "
        f"{opt.vocab_size} tokens; {n_steps} steps an epoch",
        f"{opt.encoder_type} encoder and {opt.decoder_type} decoder, {opt.enc_layers} + "
        f"{opt.dec_layers} layers, {opt.dec_rnn_size} wide, {n_parameters} parameters",
        f"{opt.train_steps} steps of {opt.optim} at rate {opt.learning_rate:g}, batch "
        f"{opt.batch_size}, feature dropout {opt.feature_dropout:g}, seed {opt.seed}",
        f"This run is {start.value}; computing on {trainer.device} in {trainer.dtype}",
    ]:
        logger.info(line)
