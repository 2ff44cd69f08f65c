"""Choosing where to compute, and at which precision."""

import os

import torch

from onmt_clip4cap.errors import InputError

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def choose_device(name: str = "auto") -> torch.device:
    """Return the named device; for ``auto``, this process's GPU if there is one, else the CPU."""
    n_gpus = torch.cuda.device_count()
    if name == "auto":
        name = f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % n_gpus}" if n_gpus else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"{name!r} is not a device; try cpu, cuda or cuda:1") from None
    if device.type == "cuda" and (device.index or 0) >= n_gpus:
        raise InputError(f"cannot use {device}: this machine has {n_gpus} usable GPUs")
    return device


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    """Return the named precision; for ``auto``, the device's fastest."""
    return DTYPES.get(name) or fastest_dtype(device)


def fastest_dtype(device: torch.device) -> torch.dtype:
    """Return the 16-bit type that the device multiplies in hardware, or else float32."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def choose_search_dtype(name: str, device: torch.device) -> torch.dtype:
    """Choose as :func:`choose_dtype` does, but with int8 for a CPU that has nothing quicker."""
    dtype = choose_dtype(name, device)
    if name == "int8" and not has_int8(device):
        raise InputError("int8 needs a CPU with AVX-512 VNNI")
    is_int8 = name == "int8" or (name == "auto" and dtype == torch.float32 and has_int8(device))
    return torch.int8 if is_int8 else dtype


def has_onednn(device: torch.device) -> bool:
    is_x86 = device.type == "cpu" and torch.cpu._is_avx2_supported()
    return is_x86 and torch.backends.mkldnn.is_available()


def has_int8(device: torch.device) -> bool:
    return has_onednn(device) and torch.cpu._is_vnni_supported()


def mixed_precision(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Return a context in which products use a 16-bit ``dtype``, while weights stay float32."""
    is_mixed = dtype in (torch.float16, torch.bfloat16)
    return torch.autocast(device.type, dtype if is_mixed else None, enabled=is_mixed)
