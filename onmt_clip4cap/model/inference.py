"""A copy of a captioner that only searches, and does so faster on a CPU."""

from copy import deepcopy

import torch
from onmt.models import NMTModel
from torch import nn

from onmt_clip4cap.compute.devices import has_onednn
from onmt_clip4cap.compute.linears import onednn_linear
from onmt_clip4cap.model.generator import Generator


class _QuickLinear(nn.Module):
    def __init__(self, layer: nn.Linear | Generator, dtype: torch.dtype):
        super().__init__()
        self.forward = onednn_linear(layer.weight, layer.bias, dtype)


def for_inference(model: NMTModel, dtype: torch.dtype) -> NMTModel:
    """Return the model with its matrices laid out for this CPU, and multiplied in ``dtype``.

    The result does not follow later changes to the weights. Without oneDNN it is the model itself.
    """
    if not has_onednn(model.generator.weight.device, dtype):
        return model
    shared = {id(x): x for x in [*model.parameters(), *model.buffers(), model.decoder.lexicon]}
    layers = {id(x): _QuickLinear(x, dtype) for x in model.modules() if isinstance(x, nn.Linear)}
    copy = deepcopy(model, shared | layers)  # which puts these in place of the originals
    copy.generator.project = _QuickLinear(model.generator, dtype).forward
    return copy
