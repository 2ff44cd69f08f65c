"""Building a captioner from options, and filling it from a checkpoint."""

from argparse import Namespace
from collections.abc import Callable, Mapping
from typing import Any

from onmt import model_builder
from onmt.models import NMTModel
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.model.decoder import Clip4CapDecoder
from onmt_clip4cap.model.encoder import Clip4CapEncoder
from onmt_clip4cap.model.generator import Generator
from onmt_clip4cap.model.layers import initialize


class _WithoutTorchsStart(TorchFunctionMode):
    """Leaves new layers' weights unset. The meta device does too, but takes a second to import."""

    def __torch_function__(
        self, func: Callable, types: object, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        is_start = getattr(func, "__module__", None) == nn.init.__name__
        return None if is_start else func(*args, **kwargs or {})


def is_clip4cap(opt: Namespace) -> bool:
    return "clip4cap" in (opt.encoder_type, opt.decoder_type)


def build_clip4cap_model(opt: Namespace, initialized: bool = True) -> NMTModel:
    """Build the model on the CPU. Without ``initialized``, the caller must set every weight."""
    with _WithoutTorchsStart():
        model = NMTModel(Clip4CapEncoder.from_opt(opt), Clip4CapDecoder.from_opt(opt))
    if initialized:
        initialize(model)
    model.generator = Generator(model.decoder.word_lut)
    initialize(model.generator)
    return model


def build_model(
    opt: Namespace, fields: dict[str, Any], checkpoint: Mapping[str, Any] | None = None
) -> NMTModel:
    """Build a clip4cap or a stock model on the CPU, fresh or with a checkpoint's weights."""
    if not is_clip4cap(opt):
        return model_builder.build_base_model(opt, fields, False, checkpoint)
    model = build_clip4cap_model(opt, initialized=checkpoint is None)
    if checkpoint is not None:
        weights = checkpoint_weights(checkpoint)
        check_weights_fit(weights, model)
        model.load_state_dict(weights)
    return model


def checkpoint_weights(checkpoint: Mapping[str, Any]) -> dict[str, Tensor]:
    """Rejoin the two dictionaries that OpenNMT-py splits a model's weights into."""
    generator = {f"generator.{name}": value for name, value in checkpoint["generator"].items()}
    return {**checkpoint["model"], **generator}


def check_weights_fit(weights: Mapping[str, Tensor], model: nn.Module) -> None:
    """Refuse weights that would leave a part of the model at its random start."""
    unfit = [
        name
        for name, parameter in model.named_parameters()
        if name not in weights or weights[name].shape != parameter.shape
    ]
    if unfit:
        raise InputError(f"the checkpoint's weights are missing or misshapen for {listed(unfit)}")
