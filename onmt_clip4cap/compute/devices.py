"""Choosing where to compute, and at which precision."""

import functools
import logging
import os
import warnings

import torch

from onmt_clip4cap.compute.linears import runs_in_onednn
from onmt_clip4cap.errors import InputError

logger = logging.getLogger(__name__)

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
GPU_REMEDY = (
    "Unless it is busy, update the driver, or install a build of torch for this driver and card "
    "(https://pytorch.org/get-started/locally/)"
)

_warn_once = functools.cache(logger.warning)


def choose_device(name: str = "auto") -> torch.device:
    """Return the named device, once it has been seen to run.

    ``cuda`` is this process's own GPU, by the ``LOCAL_RANK`` that ``torchrun`` sets, or else the
    next that runs. ``auto`` is the same or, if there is none, the CPU.
    """
    n_gpus = torch.cuda.device_count()
    if name in ("auto", "cuda"):
        own = int(os.environ.get("LOCAL_RANK", 0))
        candidates = [torch.device("cuda", (own + i) % n_gpus) for i in range(n_gpus)]
    else:
        try:
            named = torch.device(name)
        except RuntimeError:
            raise InputError(f"{name!r} is not a device; try cpu, cuda or cuda:1") from None
        candidates = [named] if named.type != "cuda" or named.index < n_gpus else []
    reason = f"this machine has {n_gpus} usable GPUs"
    for device in candidates:
        if not (fault := _fault_of(device)):
            return device
        reason = f"{fault}. {GPU_REMEDY}" if device.type == "cuda" else fault
    if name != "auto":
        raise InputError(f"cannot use {name}: {reason}")
    if n_gpus:
        _warn_once("Using the CPU, since the GPU cannot run: %s", reason)
    return torch.device("cpu")


def _fault_of(device: torch.device) -> str | None:
    """Run a kernel. torch also counts a card whose driver is too old, or that it has none for."""
    try:
        with warnings.catch_warnings(action="ignore"):  # they say the same at length
            torch.ones(1, device=device).add(1).item()
    except Exception as error:  # each kind of device has its own
        return str(error).strip().partition("\n")[0].partition(". ")[0] or repr(error)
    return None


@functools.cache
def survive_forks() -> None:
    """Make forked children compute on one thread.

    A child inherits OpenMP's record of its threads but not the threads, and would wait for them.
    """
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    """Return the named precision; for ``auto``, the device's fastest."""
    return DTYPES.get(name) or fastest_dtype(device)


def fastest_dtype(device: torch.device) -> torch.dtype:
    """Return the 16-bit type that the device multiplies in hardware, or else float32."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    if _cpu_has("avx512_bf16") and has_onednn(device, torch.bfloat16):
        return torch.bfloat16
    return torch.float32


def choose_inference_dtype(name: str, device: torch.device, suits_int8: bool = True) -> torch.dtype:
    """Choose as :func:`choose_dtype` does, but with int8 for a CPU that has nothing quicker."""
    dtype = choose_dtype(name, device)
    wants_int8 = name == "int8" or (name == "auto" and dtype == torch.float32)
    if wants_int8 and suits_int8 and has_int8(device):
        return torch.int8
    if name == "int8":
        raise InputError("int8 needs a CPU with AVX-512 VNNI, and a model that is known to suit it")
    return dtype


def has_onednn(device: torch.device, dtype: torch.dtype = torch.float32) -> bool:
    """Tell whether our quicker linear layers work on a device, in ``dtype``."""
    return device.type == "cpu" and _cpu_has("avx2") and runs_in_onednn(dtype)


def has_int8(device: torch.device) -> bool:
    # The first layers of an 8-bit image model stay in float32.
    return _cpu_has("vnni") and has_onednn(device) and has_onednn(device, torch.int8)


def _cpu_has(instructions: str) -> bool:
    return getattr(torch.cpu, f"_is_{instructions}_supported", lambda: False)()


def mixed_precision(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Return a context in which products use a 16-bit ``dtype``, while weights stay float32."""
    is_mixed = dtype in (torch.float16, torch.bfloat16)
    return torch.autocast(device.type, dtype if is_mixed else None, enabled=is_mixed)
