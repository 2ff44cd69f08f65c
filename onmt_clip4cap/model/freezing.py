"""A copy of a captioner that only searches, and does so faster on a CPU."""

from copy import deepcopy

import torch
from onmt.models import NMTModel
from torch import Tensor, nn

from onmt_clip4cap.devices import has_onednn
from onmt_clip4cap.extractors.linears import Int8Linear, PackedLinear
from onmt_clip4cap.model.generator import Generator


class _FrozenLinear(nn.Module):
    def __init__(self, layer: nn.Linear | Generator, dtype: torch.dtype):
        super().__init__()
        kind = Int8Linear if dtype == torch.int8 else PackedLinear
        self._dtype = torch.float32 if dtype == torch.int8 else dtype
        self._linear = kind(
            layer.weight.detach().to(self._dtype), layer.bias.detach().to(self._dtype)
        )

    def forward(self, items: Tensor) -> Tensor:
        return self._linear(items.to(self._dtype))


def freeze(model: NMTModel, dtype: torch.dtype) -> NMTModel:
    """Return the model with its matrices laid out for this CPU, and multiplied in ``dtype``.

    The result does not follow later changes to the weights. On a GPU it is the model itself.
    """
    if not has_onednn(model.generator.weight.device):
        return model
    shared = {id(parameter): parameter for parameter in model.parameters()}
    layers = {id(x): _FrozenLinear(x, dtype) for x in model.modules() if isinstance(x, nn.Linear)}
    copy = deepcopy(model, shared | layers)  # which puts these in place of the originals
    copy.generator.project = _FrozenLinear(model.generator, dtype).forward
    return copy
