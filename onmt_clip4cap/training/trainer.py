"""The training loop for every ``vec`` model, on one process or many."""

import logging
from argparse import Namespace
from collections import deque
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from onmt.models import NMTModel
from onmt.utils import Statistics, build_report_manager
from torch.nn.parallel import DistributedDataParallel

from onmt_clip4cap.devices import mixed_precision
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.features import Manifest
from onmt_clip4cap.metrics.cider import WordWeights
from onmt_clip4cap.metrics.names import METRIC_KEYS
from onmt_clip4cap.model.building import checkpoint_weights, is_clip4cap
from onmt_clip4cap.model.layers import set_dropout
from onmt_clip4cap.processes import Process
from onmt_clip4cap.torch_files import save_torch_file
from onmt_clip4cap.training.averaging import MovingAverage
from onmt_clip4cap.training.batches import BatchPlan, Examples
from onmt_clip4cap.training.checkpoints import first_not_finite, make_checkpoint
from onmt_clip4cap.training.losses import Loss
from onmt_clip4cap.training.optimizer import Optimizer
from onmt_clip4cap.training.validation import (
    CaptionScoring,
    Validation,
    build_early_stopping,
    measure_loss,
)

logger = logging.getLogger(__name__)


def stage(step: int, last_steps: list[int]) -> int:
    """Return which value of a schedule such as ``-accum_steps 0 1000`` applies at a step."""
    return max(sum(step > last for last in last_steps) - 1, 0)


@dataclass
class Trainer:
    """Batches and dropout depend only on the seed and the step, so a resumed run is exact."""

    opt: Namespace
    fields: dict[str, Any]
    manifest: Manifest | None
    word_weights: WordWeights | None
    model: NMTModel
    loss: Loss
    plan: BatchPlan
    valid: Examples | None
    caption_scoring: CaptionScoring | None
    device: torch.device
    dtype: torch.dtype
    process: Process
    history: list[Validation] = field(default_factory=list)

    def __post_init__(self) -> None:
        opt = self.opt
        self.loss.to(self.device)
        scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        self.optimizer = Optimizer(self.model, opt, scaler)
        self.average = MovingAverage(self.model, opt.average_decay)
        self.early_stopping = build_early_stopping(opt.early_stopping, opt.early_stopping_criteria)
        self.reports = build_report_manager(opt, self.process.rank)
        self.saved: deque[Path] = deque()

    def resume(self, state: dict[str, Any]) -> None:
        """Go on from a checkpoint's ``optim`` entry."""
        self.optimizer.load_state_dict(state, with_moments=self.opt.reset_optim != "states")
        self.average.resume(state.get("trained_weights", []))
        for arguments in state.get("validations", []):
            self._record(Validation(*arguments))

    def train(self) -> None:
        opt, first_step = self.opt, self.optimizer.training_step
        loss: Any = self.loss.train()
        if self.process.world_size > 1:
            loss = DistributedDataParallel(loss, find_unused_parameters=not is_clip4cap(opt))
        batches = self._batches_from(first_step)
        statistics = self.loss.statistics()
        self.reports.start()
        for step in count(first_step):
            if 0 < opt.train_steps < step or self.early_stopping.has_stopped():
                break
            self._start_step(step)
            step_batches = list(islice(batches, self._accumulation(step)))
            statistics.update(self._take_step(loss, step_batches), update_n_src_words=True)
            if (step - 1) % opt.average_every == 0:
                self.average.update(step)
            rate = self.optimizer.learning_rate(step)
            self.reports.report_training(step, opt.train_steps, rate, statistics)
            if step % opt.report_every == 0:
                statistics = self.loss.statistics()
            self._validate_and_save(step)
        if self.optimizer.training_step == first_step:
            logger.warning("Nothing to do: this run had ended at step %d", first_step - 1)
        if self.reports.tensorboard_writer:
            self.reports.tensorboard_writer.close()

    def _accumulation(self, step: int) -> int:
        return self.opt.accum_count[stage(step, self.opt.accum_steps)]

    def _batches_from(self, step: int) -> Iterator[np.ndarray]:
        if self.opt.single_pass:
            return iter(self.plan.epoch(0))
        return islice(self.plan, sum(map(self._accumulation, range(1, step))), None)

    def _start_step(self, step: int) -> None:
        opt = self.opt
        seed = np.random.SeedSequence([opt.seed, step, self.process.rank])
        torch.manual_seed(int(seed.generate_state(1)[0]))
        if now := stage(step, opt.dropout_steps):
            if is_clip4cap(opt):
                set_dropout(self.model, opt.dropout[now], opt.attention_dropout[now])
            else:
                self.model.update_dropout(opt.dropout[now])

    def _take_step(self, loss: Any, batches: list[np.ndarray]) -> Statistics:
        """Update the weights from this process's share of the batches."""
        examples, rank, world_size = self.plan.examples, self.process.rank, self.process.world_size
        captions = np.concatenate(batches)
        # A self-critical batch names each of its videos by one caption, and is counted in those.
        n_tokens = (
            len(captions) if self.opt.scst else int(examples.tokens_per_caption[captions].sum())
        )
        normalization = n_tokens if self.opt.normalization == "tokens" else len(captions)
        totals = torch.zeros(2, dtype=torch.float64, device=self.device)
        for whole in batches:
            share = np.array_split(whole, world_size)[rank]
            syncs_later = world_size > 1 and whole is not batches[-1]
            with loss.no_sync() if syncs_later else nullcontext():
                with mixed_precision(self.device, self.dtype):
                    total, n_correct = loss(examples.batch(share, self.plan.captions_per_video))
                # DistributedDataParallel averages over processes where we need the sum.
                self.optimizer.backward(total * world_size / normalization)
            totals += torch.stack([total.detach().double(), n_correct.double()])
        self.optimizer.step()
        if world_size > 1:
            dist.all_reduce(totals)
        statistics = Statistics(totals[0].item(), n_tokens, totals[1].item())
        statistics.n_src_words = examples.frames_per_video[
            examples.video_of_caption[captions]
        ].sum()
        return statistics

    def _validate_and_save(self, step: int) -> None:
        opt = self.opt

        def is_due(interval: int) -> bool:
            is_last = step == opt.train_steps or self.early_stopping.has_stopped()
            return is_last or (interval > 0 and step % interval == 0)

        if self.valid is not None and is_due(opt.valid_steps):
            self._record(self._validate(step, self.valid))
            if self._is_best_so_far():
                self._save(Path(f"{opt.save_model}_best.pt"))
        if opt.keep_checkpoint != 0 and is_due(opt.save_checkpoint_steps):
            self.saved.append(Path(f"{opt.save_model}_step_{step}.pt"))
            self._save(self.saved[-1])
            if 0 < opt.keep_checkpoint < len(self.saved):
                self.saved.popleft().unlink(missing_ok=True)

    def _validate(self, step: int, examples: Examples) -> Validation:
        """Validate on the main process, and tell the others the result."""
        result: list[Any] = [None]
        if self.process.is_main:
            self.loss.eval()
            with self.average.applied(), torch.no_grad():
                with mixed_precision(self.device, self.dtype):
                    totals = measure_loss(self.loss, examples, self.opt.valid_batch_size)
                scores = self.caption_scoring() if self.caption_scoring else {}
            self.loss.train()
            result = [Validation(step, *totals, scores)]
            self._report(result[0])
        if self.process.world_size > 1:
            dist.broadcast_object_list(result)
        return result[0]

    def _report(self, validation: Validation) -> None:
        step, scores = validation.step, validation.scores
        self.reports.report_step(self.optimizer.learning_rate(step), step, valid_stats=validation)
        if scores:
            table = ", ".join(f"{name} {100 * score:.2f}" for name, score in scores.items())
            logger.info("Validation scores (x100) at step %d: %s", step, table)
        if self.reports.tensorboard_writer:
            for name, score in scores.items():
                self.reports.tensorboard_writer.add_scalar(f"valid/{name}", score, step)

    def _record(self, validation: Validation) -> None:
        self.history.append(validation)
        if self.opt.early_stopping > 0:
            self.early_stopping(validation, validation.step)

    def _is_best_so_far(self) -> bool:
        """Judge by the first caption metric among the early-stopping criteria, else by CIDEr."""
        criteria = [*self.opt.early_stopping_criteria, "cider"]
        metric = next(METRIC_KEYS[name] for name in criteria if name in METRIC_KEYS)
        scored = [validation for validation in self.history if metric in validation.scores]
        return max(scored, key=lambda x: x.scores[metric], default=None) is self.history[-1]

    def _save(self, path: Path) -> None:
        if not self.process.is_main:
            return
        with self.average.applied() as trained_weights:
            state = self.optimizer.state_dict() | {
                "trained_weights": trained_weights,
                "validations": [validation.arguments() for validation in self.history],
            }
            checkpoint = make_checkpoint(
                self.model, self.fields, self.opt, self.manifest, self.word_weights, state
            )
            if name := first_not_finite(checkpoint_weights(checkpoint)):
                raise InputError(f"training diverged: {name} is not finite; lower -learning_rate")
            logger.info("Saving checkpoint %s", path)
            save_torch_file(checkpoint, path)
