"""The ``pretend_gpu`` fixture: CUDA cards that compute on the CPU, and refuse what real ones do.

A tensor "on a card" is a CPU tensor whose storage is in a ledger. Every call into torch is checked
against the ledger, and what it returns is entered. Only torch is patched, and only for one test.

It cannot show anything about CUDA's kernels and their speed, NCCL, other processes, or code that
runs inside ``backward``.
"""

import threading
import weakref
from collections import Counter
from dataclasses import dataclass, field

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")
# These take tensors from any devices.
CROSS_DEVICES = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as"}
# These want their lengths on the CPU, and return them there.
PACKED = {"_pack_padded_sequence", "_pad_packed_sequence", "lstm", "gru"}
# The program cannot go on from these until the card has caught up.
WAITING = {"item", "tolist", "__bool__", "__int__", "__index__", "__float__", "equal", "nonzero"}
WAITING |= {"unique", "unique_consecutive", "masked_select", "tensor", "new_tensor"}
# CUDA's autocast runs these in float32, and the CPU's does not.
FLOAT32 = {"softmax", "log_softmax", "layer_norm", "cumsum"}


@pytest.fixture
def pretend_gpu():
    """One recent card. A test may change the fields of the result, and read its counts."""
    gpu = PretendGpu()
    with pytest.MonkeyPatch.context() as patch, _Calls(gpu):
        _patch_cuda(patch, gpu)
        _patch_autocast(patch)
        _patch_threads(patch, gpu)
        yield gpu
    gpu.is_over = True


@dataclass
class PretendGpu:
    """The cards' properties, and the ledger. Memory is in bytes, of all cards together."""

    n_cards: int = 1
    capability: tuple[int, int] = (9, 0)
    memory_limit: int = 2**36
    memory: int = 0
    peak_memory: int = 0
    waits: Counter = field(default_factory=Counter)  # by the call that waited
    used_cards: set[int] = field(default_factory=set)
    current_card: int = 0
    is_over: bool = False
    _devices: dict[int, torch.device] = field(default_factory=dict)  # by the id of a storage

    def device_of(self, tensor):
        if tensor.layout != torch.strided:
            return CPU
        return self._devices.get(id(tensor.untyped_storage()), CPU)

    def named(self, name):
        """Return the device that a name or a card's number stands for."""
        device = torch.device("cuda", name) if isinstance(name, int) else torch.device(name)
        if device.type != "cuda":
            return device
        if (card := self.current_card if device.index is None else device.index) >= self.n_cards:
            raise RuntimeError("CUDA error: invalid device ordinal")
        return torch.device("cuda", card)

    def enter(self, tensor, device):
        """Count a tensor's storage as being on a device for as long as it lives."""
        if device.type != "cuda" or tensor.layout != torch.strided:
            return
        storage = tensor.untyped_storage()
        if id(storage) in self._devices:
            return
        if self.memory + storage.nbytes() > self.memory_limit:
            raise torch.OutOfMemoryError("CUDA out of memory")
        self._devices[id(storage)] = device
        self.used_cards.add(device.index)
        self.memory += storage.nbytes()
        self.peak_memory = max(self.peak_memory, self.memory)
        weakref.finalize(storage, self._release, id(storage), storage.nbytes())

    def _release(self, key, n_bytes):
        del self._devices[key]
        self.memory -= n_bytes


class _Calls(TorchFunctionMode):
    """Stands between the program and each of torch's functions, methods and attributes."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if self.gpu.is_over or name == "_parse_to":
            return function(*args, **kwargs)
        if name == "__get__":
            return self._attribute(function.__self__.__name__, args[0], function(*args))
        if name in ("to", "type_as", "cpu", "cuda"):
            return self._move(name, *args, **kwargs)
        return self._compute(function, name, args, kwargs)

    def _attribute(self, name, tensor, value):
        if name not in ("device", "is_cuda", "is_cpu", "grad") or value is None:
            return value
        if (device := self.gpu.device_of(tensor)) == CPU:
            return value
        if name == "grad":  # made inside backward, out of sight
            self.gpu.enter(value, device)
        return {"device": device, "is_cuda": True, "is_cpu": False, "grad": value}[name]

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        if name == "cpu":
            args = (CPU,)
        elif name == "cuda":
            card = args[0] if args else kwargs.pop("device", None)
            args = (self.gpu.named("cuda" if card is None else card),)
        elif args and isinstance(args[0], Tensor):
            args = (self.gpu.device_of(args[0]), args[0].dtype, *args[1:])
        asked, dtype, is_queued, _ = torch._C._nn._parse_to(*args, **kwargs)
        source = self.gpu.device_of(tensor)
        target = source if asked is None else self.gpu.named(asked)
        if target != source and not is_queued:
            self.gpu.waits[f"to {target.type}"] += 1
        real = target if asked and target.type != "cuda" else None
        moved = tensor.to(real, dtype, copy=copy or target != source)
        self.gpu.enter(moved, target)
        return moved

    def _compute(self, function, name, args, kwargs):
        inputs = _tensors([args, kwargs])
        if name in ("__getitem__", "__setitem__"):
            device = self._check_index(*args)
        elif name in CROSS_DEVICES or name in PACKED:
            device = self.gpu.device_of(inputs[0])
        else:
            device = self._common_device(name, inputs)
        if kwargs.get("device") is not None:
            device = self.gpu.named(kwargs["device"])
            kwargs = kwargs | {"device": CPU if device.type == "cuda" else device}
        if kwargs.get("pin_memory"):
            kwargs = kwargs | {"pin_memory": False}
        if device.type != "cuda":
            return function(*args, **kwargs)

        if name in ("numpy", "__array__") or str(function).startswith(("mkldnn.", "onednn.")):
            raise TypeError(f"{name} needs a tensor on the CPU, not on {device}")
        if kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        if name in WAITING:
            self.gpu.waits[name] += 1
        if name in FLOAT32 and torch.is_autocast_enabled() and args[0].is_floating_point():
            args = (args[0].float(), *args[1:])
        result = function(*args, **kwargs)
        for tensor in _tensors([result])[: 1 if name.endswith("_sequence") else None]:
            if not any(tensor is given for given in inputs):
                self.gpu.enter(tensor, device)
        return result

    def _common_device(self, name, tensors):
        """A single number on the CPU goes with any device."""
        devices = {d for x in tensors if (d := self.gpu.device_of(x)) != CPU or x.dim()}
        if len(devices) > 1:
            found = " and ".join(sorted(map(str, devices)))
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {name} got {found}"
            )
        return devices.pop() if devices else CPU

    def _check_index(self, tensor, index, value=None):
        """An index may be on the CPU. So may the values for a slice, which are copied."""
        device, indices = self.gpu.device_of(tensor), _tensors([index])
        if any(x.dim() and self.gpu.device_of(x) not in (device, CPU) for x in indices):
            raise RuntimeError("indices should be either on cpu or on the same device")
        if isinstance(value, Tensor) and any(x.dim() for x in indices):
            self._common_device("index_put_", [tensor, value])
        parts = index if isinstance(index, tuple) else [index]
        if device != CPU and (
            any(isinstance(part, list) for part in parts)
            or any(x.dtype == torch.bool or self.gpu.device_of(x) == CPU for x in indices)
        ):
            self.gpu.waits["index"] += 1
        return device


def _tensors(values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple, dict)):
            found += _tensors(value.values() if isinstance(value, dict) else value)
    return found


def _patch_cuda(patch, gpu):
    for name, function in {
        "is_available": lambda: gpu.n_cards > 0,
        "device_count": lambda: gpu.n_cards,
        "current_device": lambda: gpu.current_card,
        "set_device": lambda device: setattr(gpu, "current_card", gpu.named(device).index),
        "get_device_capability": lambda device=None: gpu.capability,
        "mem_get_info": lambda device=None: (gpu.memory_limit - gpu.memory, gpu.memory_limit),
        "synchronize": lambda device=None: gpu.waits.update(["synchronize"]),
        "is_current_stream_capturing": lambda: False,
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda state, device=None: torch.set_rng_state(state),
    }.items():
        patch.setattr(torch.cuda, name, function)
    # torch's optimizers and loaders would ask the driver about streams.
    patch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)
    patch.setattr(Tensor, "pin_memory", lambda tensor: tensor)
    patch.setattr(torch.backends.cudnn, "is_acceptable", lambda tensor: False)

    # Optimizers sort their tensors by device in C++, which sees only the CPU.
    group = torch._C._group_tensors_by_device_and_dtype

    def group_by_card(*args):
        groups = group(*args).items()
        return {(lists[0][0].device, key[1]): (lists, rows) for key, (lists, rows) in groups}

    patch.setattr(torch._C, "_group_tensors_by_device_and_dtype", group_by_card)


def _patch_autocast(patch):
    """Let the CPU's autocast stand in for CUDA's."""
    start, is_enabled, dtype = (
        torch.autocast.__init__,
        torch.is_autocast_enabled,
        torch.get_autocast_dtype,
    )
    patch.setattr(
        torch.autocast,
        "__init__",
        lambda self, device_type, *args, **kwargs: start(self, "cpu", *args, **kwargs),
    )
    patch.setattr(torch, "is_autocast_enabled", lambda device_type=None: is_enabled("cpu"))
    patch.setattr(torch, "get_autocast_dtype", lambda device_type: dtype("cpu"))


def _patch_threads(patch, gpu):
    """Show the cards to new threads too: torch keeps its modes for each thread apart."""
    start = threading.Thread.start

    def start_with_cards(thread):
        run = thread.run

        def run_with_cards():
            with _Calls(gpu):
                run()

        thread.run = run_with_cards
        start(thread)

    patch.setattr(threading.Thread, "start", start_with_cards)
