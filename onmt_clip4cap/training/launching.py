"""Starting a run's processes: by ``torchrun``, by ``-world_size``, or just this one."""

import logging
import os
from pathlib import Path
from typing import Any

import torch
from onmt.utils.logging import init_logger
from torch import multiprocessing

from onmt_clip4cap.compute.devices import choose_device
from onmt_clip4cap.compute.processes import Process, process_group
from onmt_clip4cap.compute.signals import StopRequests, obey
from onmt_clip4cap.errors import InputError, reported_by
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.outputs import check_output
from onmt_clip4cap.training.options import Options, checked, stock_defaults
from onmt_clip4cap.training.run import train
from onmt_clip4cap.training.run_files import RunFiles
from onmt_clip4cap.training.trainer import OnStep


def train_captioner(
    data: PathLike,
    save_model: PathLike,
    device: str = "auto",
    on_step: OnStep | None = None,
    **options: Any,
) -> Path | None:
    """Do what ``onmt_train`` does, and return the checkpoint that the run chooses.

    That is the best one by validation or, if captions are not validated, the last. It is None
    only if ``keep_checkpoint=0`` left neither.

    Args:
        data: ``onmt_preprocess``'s ``-save_data``.
        save_model: the start of the checkpoints' names. The same call again resumes.
        device: where to compute, unless ``gpu_ranks`` or ``world_size`` starts several processes.
        on_step: called with each step's number and the number of all steps, if one process trains.
        options: ``onmt_train``'s, such as ``rnn_size=256``. The model's types default to clip4cap.
    """
    if not (options.get("train_from") or {"encoder_type", "decoder_type"} & options.keys()):
        options |= {"encoder_type": "clip4cap", "decoder_type": "clip4cap"}
    given = checked({"data": data, "save_model": save_model, **options})
    if given.get("log_file"):
        start_logging(given)
    return launch(given, device, on_step)


def launch(given: Options, device: str = "cpu", on_step: OnStep | None = None) -> Path | None:
    """Train with these options, and return when every process of this machine has ended."""
    given = {"save_model": stock_defaults()["save_model"], **given}
    world_size, gpu_ranks = given.get("world_size", 1), given.get("gpu_ranks")
    if "WORLD_SIZE" in os.environ and "RANK" in os.environ:  # torchrun has started the others
        obey(_join(given, choose_device("auto")))
    elif world_size < len(gpu_ranks or [0]):
        raise InputError("-world_size must be at least 1, and at least the number of -gpu_ranks")
    elif world_size == 1:
        obey(_join(given, choose_device("cuda:0" if gpu_ranks else device), on_step))
    else:
        _spawn(given, list(gpu_ranks or range(world_size)))
    return next(reversed(RunFiles(given["save_model"]).all()), None)


def start_logging(given: Options) -> None:
    if not Process.from_environment().is_main:
        logging.disable(logging.WARNING)
        return
    if log_file := given.get("log_file"):
        check_output(log_file, [given.get("config"), given.get("valid_refs")])
        Path(log_file).parent.mkdir(parents=True, exist_ok=True)
    init_logger(log_file, int(given.get("log_file_level", 0)))


def _spawn(given: Options, ranks: list[int]) -> None:
    if given.get("gpu_ranks") and len(ranks) > (n_gpus := torch.cuda.device_count()):
        raise InputError(f"-gpu_ranks names {len(ranks)} GPUs, but this machine has {n_gpus}")
    with StopRequests() as requests:
        workers = multiprocessing.spawn(_worker, (given, ranks), nprocs=len(ranks), join=False)
        try:
            while not workers.join(timeout=0.2):
                if requests.number:  # a signal that only this process got; they save, and end
                    for worker in workers.processes:
                        worker.terminate()
        except multiprocessing.ProcessExitedException as error:
            obey(requests.number)
            raise InputError(f"training stopped, because {error}") from None


def _worker(index: int, given: Options, ranks: list[int]) -> None:
    options = stock_defaults() | dict(given)
    os.environ.update(
        RANK=str(ranks[index]),
        WORLD_SIZE=str(options["world_size"]),
        MASTER_ADDR=options["master_ip"],
        MASTER_PORT=str(options["master_port"]),
    )
    torch.set_num_threads(max(torch.get_num_threads() // len(ranks), 1))
    with reported_by("onmt_train"):
        start_logging(given)
        device = choose_device(f"cuda:{index}" if options["gpu_ranks"] else "cpu")
        if number := _join(given, device):
            raise SystemExit(128 + number)


def _join(given: Options, device: torch.device, on_step: OnStep | None = None) -> int:
    backend = given.get("gpu_backend") if device.type == "cuda" else None
    with process_group(device, backend) as process:
        return train(given, device, process, on_step)
