"""Ways to compute a linear layer: PyTorch's own, and quicker ones for an x86 processor."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

TYPICAL_ROWS = 1000  # oneDNN chooses the weights' layout for about this many inputs


class Linear(Protocol):
    def __call__(self, inputs: Tensor, silu: bool = False) -> Tensor:
        """Map ``(n_rows, n_inputs)`` to ``(n_rows, n_outputs)``, and then apply SiLU if asked."""


LinearMaker = Callable[[Tensor, Tensor], Linear]  # makes a layer from its weight and bias
MakerOf = Callable[[str], LinearMaker]  # by the layer's name


@dataclass
class PlainLinear:
    """Runs on any device, and has a gradient."""

    weight: Tensor
    bias: Tensor

    def __call__(self, inputs: Tensor, silu: bool = False) -> Tensor:
        outputs = functional.linear(inputs, self.weight, self.bias)
        return functional.silu(outputs) if silu else outputs


class PackedLinear:
    """Keeps the weights in oneDNN's own layout, and applies SiLU within the product."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), TYPICAL_ROWS)
        self._bias = bias

    def __call__(self, inputs: Tensor, silu: bool = False) -> Tensor:
        then = "swish" if silu else "none"
        return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, then, [], "")


class Int8Linear:
    """Multiplies in 8 bits, with a scale for each output's weights and for each row of inputs.

    It needs VNNI instructions: without them, the sums saturate.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        scales = weight.abs().amax(dim=1).clamp_(min=1e-12) / 127
        levels = (weight / scales[:, None]).round_()
        self._bias, self._weight_sums = bias, levels.sum(dim=1) * scales
        self._multiply = partial(
            torch.ops.onednn.qlinear_pointwise,
            x_scale=1.0,
            x_zero_point=0,
            qw=torch.ops.onednn.qlinear_prepack(levels.to(torch.int8).contiguous(), None),
            w_scale=scales,
            w_zero_point=torch.zeros_like(scales, dtype=torch.int64),
            bias=None,
            output_scale=1.0,
            output_zero_point=0,
            output_dtype=torch.float32,
            post_op_name="none",
            post_op_args=[],
            post_op_algorithm="",
        )

    def __call__(self, inputs: Tensor, silu: bool = False) -> Tensor:
        # inputs = low + step * levels, with levels from 0 to 255
        low = inputs.amin(dim=1, keepdim=True)
        step = (inputs.amax(dim=1, keepdim=True) - low).clamp_(min=1e-6) / 255
        levels = (inputs - (low - step / 2)).mul_(1 / step)
        # Going through 16 bits is several times quicker than converting at once.
        outputs = self._multiply(levels.to(torch.int16).to(torch.uint8))
        torch.addcmul(self._bias, outputs, step, out=outputs).addcmul_(low, self._weight_sums)
        return functional.silu(outputs, inplace=True) if silu else outputs


class SmoothedInt8Linear:
    """Moves half of each input channel's range into the weights (SmoothQuant, Xiao et al., 2023).

    The first call measures those ranges.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._linear: Linear = PlainLinear(weight, bias)

    def __call__(self, inputs: Tensor, silu: bool = False) -> Tensor:
        if isinstance(plain := self._linear, PlainLinear):
            ranges = (part.abs().amax(dim=0).clamp_(min=1e-5) for part in (plain.weight, inputs))
            self._factors = torch.div(*ranges).sqrt_()
            self._linear = Int8Linear(plain.weight / self._factors, plain.bias)
        return self._linear(inputs * self._factors, silu)


def onednn_linear(weight: Tensor, bias: Tensor, dtype: torch.dtype) -> Linear:
    """Make a layer that multiplies in ``dtype``, whatever the type of its inputs."""
    kind, outer = (Int8Linear, torch.float32) if dtype == torch.int8 else (PackedLinear, dtype)
    layer = kind(weight.detach().to(outer), bias.detach().to(outer))
    return lambda inputs, silu=False: layer(inputs.to(outer), silu)


def runs_in_onednn(dtype: torch.dtype) -> bool:
    """Try a layer, with the largest 8-bit products.

    torch's calls are private and may change. And oneDNN may lack or be denied the instructions
    (``ONEDNN_MAX_CPU_ISA``): it then refuses 16 bits, and gives wrong sums in 8.
    """
    inputs = torch.ones(2, 64).triu(1)  # whose rows add up to 63 and 62
    try:
        outputs = onednn_linear(torch.ones(16, 64), torch.zeros(16), dtype)(inputs, silu=True)
        return bool((outputs - inputs.sum(dim=1, keepdim=True)).abs().max() < 0.5)
    except (AttributeError, RuntimeError, TypeError):
        return False
