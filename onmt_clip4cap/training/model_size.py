"""Refusing a checkpoint whose options would build a far larger model than its weights fill."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.storage import PathLike

DEPTHS = ("layers", "enc_layers", "dec_layers")
WIDTHS = ("rnn_size", "enc_rnn_size", "dec_rnn_size")
EMBEDDING_WIDTHS = ("word_vec_size", "src_word_vec_size", "tgt_word_vec_size")
TABLE_LENGTHS = ("feat_vec_size", "vocab_size", "frame_positions", "token_positions")
LAYER_LENGTHS = ("transformer_ff", "max_relative_positions")
POSITIONS = 5000  # rows of the stock sinusoid table
SPARE_WEIGHTS = 2**26  # covers the defaults of options that a model does not use


def check_model_size(
    opt: Namespace, fields: dict[str, Any], weights: Mapping[str, Tensor], path: PathLike
) -> None:
    """Compare a rough count of the model's weights with the file's, before any is allocated."""

    def largest(*names: str) -> int:
        sizes = [vars(opt).get(name, 0) for name in names]
        if not all(isinstance(size, int) for size in sizes):
            raise InputError(f"{path} is damaged: -{names[0]} or a like size is not a number")
        return max(1, *sizes)

    types = [vars(opt).get(name) for name in ("model_type", "encoder_type", "decoder_type")]
    if types[:2] == ["vec", "ggnn"]:  # it would open the file that the options name
        raise InputError(f"{path} has a ggnn encoder, which cannot read video features")
    depth, width = largest(*DEPTHS), largest(*WIDTHS)
    kernel = largest("cnn_kernel_width") if "cnn" in types else 1
    n_tokens = len(fields["tgt"].base_field.vocab)
    in_layers = depth * width * max(kernel * width, largest(*LAYER_LENGTHS))
    in_tables = largest(*WIDTHS, *EMBEDDING_WIDTHS) * max(
        largest(*TABLE_LENGTHS), n_tokens, POSITIONS
    )
    n_weights = sum(tensor.numel() for tensor in weights.values())
    if depth > len(weights) or in_layers + in_tables > 16 * n_weights + SPARE_WEIGHTS:
        raise InputError(
            f"{path} has options for a far larger model than its {n_weights:,} weights"
        )
