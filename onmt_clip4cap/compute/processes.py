"""The group of processes that share one training job, as ``torchrun`` describes it."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.distributed as dist

from onmt_clip4cap.errors import InputError

Value = TypeVar("Value")


@dataclass(frozen=True)
class Process:
    """This process's place in its job."""

    rank: int = 0
    world_size: int = 1

    @classmethod
    def from_environment(cls) -> "Process":
        return cls(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    @property
    def is_main(self) -> bool:
        """Whether this is the one process that logs and saves."""
        return self.rank == 0


@contextmanager
def process_group(device: torch.device, backend: str | None = None) -> Iterator[Process]:
    """Join the job's other processes, if any: over NCCL on GPUs and gloo on CPUs."""
    process = Process.from_environment()
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    if process.world_size == 1:
        yield process
        return
    dist.init_process_group(backend or ("nccl" if device.type == "cuda" else "gloo"))
    yield process
    # Not on errors: a process that waits here for its peers would hide its own failure.
    # A process that exits right after an exchange can abort, because gloo's threads are still
    # freeing its tensors, and that would end the main process in the middle of its last save.
    dist.barrier()
    gc.collect()  # a discarded DistributedDataParallel keeps the group's threads alive
    dist.destroy_process_group()


def gathered(value: Value) -> list[Value]:
    """Return every process's value, the main one's first. All of them must ask."""
    if not dist.is_initialized():
        return [value]
    values = [value] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def check_same_step(step: int, folder: object) -> None:
    """Refuse to go on if the job's processes would resume from different checkpoints."""
    if len(set(gathered(step))) > 1:
        raise InputError(f"to resume, every machine must see the same {folder}")
