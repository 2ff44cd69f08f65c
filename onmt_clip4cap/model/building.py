"""Building a captioner from options, and filling it from a checkpoint."""

import re
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from onmt import model_builder
from onmt.models import NMTModel
from torch import Tensor, nn

from onmt_clip4cap.compute.unfilled import Unfilled
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.model.decoder import Clip4CapDecoder
from onmt_clip4cap.model.encoder import Clip4CapEncoder
from onmt_clip4cap.model.generator import Generator
from onmt_clip4cap.model.layers import initialize

_SIZES = re.compile(
    r"\w*(layers|rnn_size|vec_size|positions)|vocab_size|lexicon_size|transformer_ff|cnn_kernel_width"
)
LARGEST_UNUSED_SIZE = 2**14  # a model keeps the defaults of options that it has no use for


def is_clip4cap(opt: Namespace) -> bool:
    return "clip4cap" in (opt.encoder_type, opt.decoder_type)


def build_clip4cap_model(opt: Namespace) -> NMTModel:
    """Build the model on the CPU, with UniVL's random start."""
    with Unfilled():
        model = NMTModel(Clip4CapEncoder.from_opt(opt), Clip4CapDecoder.from_opt(opt))
    initialize(model)
    model.generator = Generator(model.decoder.word_lut)
    initialize(model.generator)
    return model


def build_model(
    opt: Namespace, fields: dict[str, Any], checkpoint: Mapping[str, Any] | None = None
) -> NMTModel:
    """Build a clip4cap or a stock model on the CPU, fresh or with a checkpoint's weights."""
    if not checkpoint:
        is_ours = is_clip4cap(opt)
        return (
            build_clip4cap_model(opt)
            if is_ours
            else model_builder.build_base_model(opt, fields, False)
        )
    weights = checkpoint_weights(checkpoint)
    _check_options(opt, weights)
    try:
        with Unfilled():  # so that a model too large for its weights takes no memory
            if not is_clip4cap(opt):
                return model_builder.build_base_model(opt, fields, False, checkpoint)
            model = build_clip4cap_model(opt)
    except RuntimeError as error:
        raise InputError(f"its options do not fit its weights: {str(error)[:300]}") from error
    check_weights_fit(weights, model)
    model.load_state_dict(weights)
    return model


def _check_options(opt: Namespace, weights: Mapping[str, Tensor]) -> None:
    """A stranger's options must not open a file, or ask for sizes that no weight has."""
    if opt.encoder_type == "ggnn":
        raise InputError("a ggnn encoder cannot read video features")
    widest = max(LARGEST_UNUSED_SIZE, *(size for x in weights.values() for size in x.shape))
    for name, value in vars(opt).items():
        limit = len(weights) if name.endswith("layers") else widest
        if _SIZES.fullmatch(name) and not (isinstance(value, int) and value <= limit):
            raise InputError(f"its -{name} is for a far larger model than its weights")


def checkpoint_weights(checkpoint: Mapping[str, Any]) -> dict[str, Tensor]:
    """Rejoin the two dictionaries that OpenNMT-py splits a model's weights into."""
    generator = {f"generator.{name}": value for name, value in checkpoint["generator"].items()}
    return {**checkpoint["model"], **generator}


def check_weights_fit(weights: Mapping[str, Tensor], model: nn.Module) -> None:
    """Refuse weights that would leave a part of the model at its random start."""
    unfit = [
        name
        for name, parameter in [*model.named_parameters(), *_lexicon_buffers(model)]
        if name not in weights or weights[name].shape != parameter.shape
    ]
    if unfit:
        raise InputError(f"the checkpoint's weights are missing or misshapen for {listed(unfit)}")


def _lexicon_buffers(model: nn.Module) -> list[tuple[str, Tensor]]:
    return [(name, x) for name, x in model.named_buffers() if name.startswith("decoder.lexicon.")]
