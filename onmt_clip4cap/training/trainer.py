"""The training loop for every ``vec`` model, on one process or many."""

import logging
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from onmt.utils import Statistics, build_report_manager
from torch.nn.parallel import DistributedDataParallel

from onmt_clip4cap.compute.devices import mixed_precision
from onmt_clip4cap.compute.processes import Process, gathered
from onmt_clip4cap.compute.signals import StopRequests
from onmt_clip4cap.model.building import is_clip4cap
from onmt_clip4cap.model.layers import set_dropout
from onmt_clip4cap.training.averaging import MovingAverage
from onmt_clip4cap.training.batches import BatchPlan
from onmt_clip4cap.training.checkpoints import Checkpoint, make_checkpoint
from onmt_clip4cap.training.losses import Loss
from onmt_clip4cap.training.optimizer import Optimizer
from onmt_clip4cap.training.run_files import Saver
from onmt_clip4cap.training.validation import (
    Validation,
    Validator,
    build_early_stopping,
    log_scores,
)

logger = logging.getLogger(__name__)

OnStep = Callable[[int, int], None]


def stage(step: int, last_steps: list[int]) -> int:
    """Return which value of a schedule such as ``-accum_steps 0 1000`` applies at a step."""
    return max(sum(step > last for last in last_steps) - 1, 0)


@dataclass
class Trainer:
    """Batches and dropout depend only on the seed and the step, so a resumed run is exact."""

    opt: Namespace
    loss: Loss
    plan: BatchPlan
    validator: Validator | None
    saver: Saver
    dtype: torch.dtype
    process: Process

    def __post_init__(self) -> None:
        opt, self.device = self.opt, self.plan.examples.device
        self.loss.to(self.device)
        self.optimizer = Optimizer(self.loss.model, opt, self.dtype)
        self.average = MovingAverage(self.loss.model, opt.average_decay)
        criteria = self.validator.criteria if self.validator else []
        self.early_stopping = build_early_stopping(opt.early_stopping, criteria)
        self.reports = build_report_manager(opt, self.process.rank)
        self.history: list[Validation] = []

    def resume(self, state: dict[str, Any], with_moments: bool = True) -> None:
        """Go on from a checkpoint's ``optim`` entry."""
        self.optimizer.load_state_dict(state, with_moments)
        self.average.resume(state.get("trained_weights", []))
        for arguments in state.get("validations", []):
            self._record(Validation(*arguments))

    def train(self, on_step: OnStep | None = None) -> int:
        """Take the remaining steps. Return the signal that cut them short, or 0."""
        opt, step, signal = self.opt, self.optimizer.training_step - 1, 0
        if self._is_over(step):
            logger.info("Nothing to do: this run had ended at step %d", step)
        loss: Any = self.loss.train()
        if self.process.world_size > 1:
            loss = DistributedDataParallel(loss, find_unused_parameters=not is_clip4cap(opt))
        batches = islice(self.plan, sum(map(self._accumulation, range(1, step + 1))), None)
        statistics = self.loss.statistics()
        self.reports.start()
        with StopRequests() as requests:
            while not (signal or self._is_over(step)):
                step += 1
                self._start_step(step)
                step_batches = list(islice(batches, self._accumulation(step)))
                statistics.update(self._take_step(loss, step_batches), update_n_src_words=True)
                if (step - 1) % opt.average_every == 0:
                    self.average.update(step)
                rate = self.optimizer.learning_rate(step)
                self.reports.report_training(step, opt.train_steps, rate, statistics)
                if step % opt.report_every == 0:
                    statistics = self.loss.statistics()
                if self.validator and self._is_due(opt.valid_steps, step):
                    self._validate(step, self.validator)
                if on_step:
                    on_step(step, opt.train_steps)
                signal = requests.agreed(self.device)
                self.save_if_due(step, at_once=bool(signal))
        if signal:
            logger.info("Stopped after step %d, which is saved; the same command resumes", step)
        elif (best := self.saver.best_scores) and all(x.scores != best for x in self.history):
            logger.warning(
                "No step beat the start, so %s is from before the first", self.saver.files.best
            )
        if self.reports.tensorboard_writer:
            self.reports.tensorboard_writer.close()
        return signal

    def save_if_due(self, step: int, at_once: bool = False) -> None:
        is_due = self.opt.keep_checkpoint != 0 and self._is_due(
            self.opt.save_checkpoint_steps, step
        )
        if self.process.is_main and (is_due or at_once):
            with self._checkpoint() as checkpoint:
                self.saver.save_step(checkpoint, step)

    def _is_over(self, step: int) -> bool:
        return 0 < self.opt.train_steps <= step or self.early_stopping.has_stopped()

    def _is_due(self, interval: int, step: int) -> bool:
        return self._is_over(step) or (interval > 0 and step % interval == 0)

    def _accumulation(self, step: int) -> int:
        return self.opt.accum_count[stage(step, self.opt.accum_steps)]

    def _start_step(self, step: int) -> None:
        opt = self.opt
        seed = np.random.SeedSequence([opt.seed, step, self.process.rank])
        torch.manual_seed(int(seed.generate_state(1)[0]))
        if now := stage(step, opt.dropout_steps):
            if is_clip4cap(opt):
                set_dropout(self.loss.model, opt.dropout[now], opt.attention_dropout[now])
            else:
                self.loss.model.update_dropout(opt.dropout[now])

    def _take_step(self, loss: Any, batches: list[np.ndarray]) -> Statistics:
        """Update the weights from this process's share of the batches."""
        examples, rank, world_size = self.plan.examples, self.process.rank, self.process.world_size
        captions = np.concatenate(batches)
        n_tokens = self.loss.count(examples.tokens_per_caption[captions])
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
        self.optimizer.advance()
        if world_size > 1:
            dist.all_reduce(totals)
        statistics = Statistics(totals[0].item(), n_tokens, totals[1].item())
        statistics.n_src_words = examples.frames_per_video[
            examples.video_of_caption[captions]
        ].sum()
        return statistics

    def _validate(self, step: int, validator: Validator) -> None:
        """Validate on the main process, which keeps the best, and tell the others the result."""
        validation: Any = None
        if self.process.is_main:
            with self.average.applied():
                validation = validator(step, self.loss, self.saver.fields)
            self._report(validation)
        self._record(gathered(validation)[0])
        if self.process.is_main and self.saver.is_best(validation.scores, validator.metric):
            with self._checkpoint() as checkpoint:
                self.saver.save_best(checkpoint)

    def _report(self, validation: Validation) -> None:
        step, scores = validation.step, validation.scores
        self.reports.report_step(self.optimizer.learning_rate(step), step, valid_stats=validation)
        if scores:
            log_scores(scores, step)
        if self.reports.tensorboard_writer:
            for name, score in scores.items():
                self.reports.tensorboard_writer.add_scalar(f"valid/{name}", score, step)

    def _record(self, validation: Validation) -> None:
        self.history.append(validation)
        if self.opt.early_stopping > 0:
            self.early_stopping(validation, validation.step)

    @contextmanager
    def _checkpoint(self) -> Iterator[Checkpoint]:
        with self.average.applied() as trained_weights:
            state = self.optimizer.state_dict() | {
                "trained_weights": trained_weights,
                "validations": [validation.arguments() for validation in self.history],
            }
            saver = self.saver
            yield make_checkpoint(self.loss.model, saver.fields, self.opt, saver.provenance, state)
