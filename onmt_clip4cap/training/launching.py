"""Starting a training job's processes: by ``torchrun``, by ``-world_size``, or just this one."""

import logging
import os
from argparse import Namespace

import torch
from onmt.utils.logging import init_logger
from torch import multiprocessing

from onmt_clip4cap.devices import choose_device
from onmt_clip4cap.errors import InputError, reported_by
from onmt_clip4cap.processes import process_group
from onmt_clip4cap.training.run import train


def launch(opt: Namespace) -> None:
    """Train a ``vec`` model, and return when every process of this machine has ended."""
    if "WORLD_SIZE" in os.environ and "RANK" in os.environ:  # torchrun has started the others
        _join(opt, choose_device("auto"))
        return
    if opt.world_size < max(len(opt.gpu_ranks), 1):
        raise InputError("-world_size must be at least 1, and at least the number of -gpu_ranks")
    ranks = opt.gpu_ranks or range(opt.world_size)
    devices = [choose_device(f"cuda:{i}" if opt.gpu_ranks else "cpu") for i in range(len(ranks))]
    if opt.world_size == 1:
        _join(opt, devices[0])
        return
    try:
        multiprocessing.spawn(_worker, (opt, list(ranks), devices), nprocs=len(ranks))
    except multiprocessing.ProcessExitedException as error:
        raise InputError(f"training stopped, because {error}") from None


def _worker(index: int, opt: Namespace, ranks: list[int], devices: list[torch.device]) -> None:
    os.environ.update(
        RANK=str(ranks[index]),
        WORLD_SIZE=str(opt.world_size),
        MASTER_ADDR=opt.master_ip,
        MASTER_PORT=str(opt.master_port),
    )
    torch.set_num_threads(max(torch.get_num_threads() // len(ranks), 1))
    with reported_by("onmt_train"):
        _join(opt, devices[index])


def _join(opt: Namespace, device: torch.device) -> None:
    with process_group(device, opt.gpu_backend if device.type == "cuda" else None) as process:
        if process.is_main:
            init_logger(opt.log_file, int(opt.log_file_level))
        else:
            logging.disable(logging.WARNING)
        train(opt, device, process)
