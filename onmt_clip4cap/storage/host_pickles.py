"""Letting torch's safe loader rebuild OpenNMT-py's vocabularies, shards and checkpoints."""

import argparse
import functools
import pickle
from typing import Any

import torch
from onmt.inputters import audio_dataset, image_dataset, inputter, text_dataset, vec_dataset
from onmt.inputters.dataset_base import Dataset
from torchtext.data import Example, Field, RawField
from torchtext.data.utils import _split_tokenizer
from torchtext.vocab import Vocab

# A file may call whatever torch allows, with any arguments, and through torch's own helpers also
# whatever those calls return. So none of these may have an effect, or hand out an attribute that
# the file names; a partial can then wrap only what is harmless already.
HARMLESS = (
    argparse.Namespace,
    functools.partial,
    Example,
    RawField,
    _split_tokenizer,
    text_dataset.TextMultiField,
    text_dataset._feature_tokenize,
    text_dataset.text_sort_key,
    vec_dataset.vec_sort_key,
    image_dataset.img_sort_key,
    image_dataset.batch_img,
    audio_dataset.audio_sort_key,
    inputter.make_src,
    inputter.make_tgt,
    inputter.parse_align_idx,
)
# These constructors download word vectors, import tokenizers or call what they are given.
NOT_TO_BE_CALLED = (
    Dataset,
    Field,
    Vocab,
    inputter.AlignField,
    vec_dataset.VecSeqField,
    audio_dataset.AudioSeqField,
)


def _stand_in(real: type) -> type:
    """Make a class that yields a blank ``real`` for pickle to fill, and never constructs one."""

    def blank(_: type, *arguments: object) -> object:
        if arguments:
            raise pickle.UnpicklingError(f"GLOBAL {real.__name__}(...) may not be called")
        return object.__new__(real)

    return type(real.__name__, (), {"__new__": blank})


def _restore_field(field: Field, state: dict[str, Any]) -> None:
    """Replace torchtext's way, which loads any tokenizer or part of torch that the file names."""
    dtype = vars(torch).get(state["dtype"])
    if not isinstance(dtype, torch.dtype):
        raise pickle.UnpicklingError(f"GLOBAL torch.{state['dtype']} is not a type of number")
    if not callable(state["tokenize"]):
        raise pickle.UnpicklingError("GLOBAL get_tokenizer(...) may not be called")
    vars(field).update(state, dtype=dtype)


@functools.cache
def allow_host_classes() -> None:
    """Add OpenNMT-py's classes to those that ``torch.load`` accepts with ``weights_only``."""
    allowed: list = list(HARMLESS)
    for real in NOT_TO_BE_CALLED:
        name = f"{real.__module__}.{real.__qualname__}"
        # torch fills only classes that it lists. No pickle can spell a name with a line break.
        allowed += [(_stand_in(real), name), (real, f"{name}\n")]
    Field.__setstate__ = _restore_field
    torch.serialization.add_safe_globals(allowed)
