"""Letting torch's safe loader rebuild OpenNMT-py's vocabularies, shards and checkpoints."""

import argparse
import functools
import pickle

import torch
from onmt.inputters import audio_dataset, image_dataset, inputter, text_dataset, vec_dataset
from onmt.inputters.dataset_base import Dataset
from torchtext.data import Example, Field, RawField
from torchtext.data.utils import _split_tokenizer
from torchtext.vocab import Vocab

# A file may call whatever torch allows, with any arguments. These do no harm when called.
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


@functools.cache
def allow_host_classes() -> None:
    """Add OpenNMT-py's classes to those that ``torch.load`` accepts with ``weights_only``."""
    allowed: list = list(HARMLESS)
    for real in NOT_TO_BE_CALLED:
        name = f"{real.__module__}.{real.__qualname__}"
        # torch fills only classes that it lists. No pickle can spell a name with a line break.
        allowed += [(_stand_in(real), name), (real, f"{name}\n")]
    torch.serialization.add_safe_globals(allowed)
