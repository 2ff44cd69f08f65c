"""The tokenizer of a model's text tower."""

import json
from collections.abc import Callable
from typing import Any

import open_clip
import torch
from open_clip.tokenizer import get_clean_fn
from tokenizers import Tokenizer
from torch import Tensor

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.backbones import LOCAL_PREFIX, loading, open_clip_architecture
from onmt_clip4cap.model.hub import compiled, model_file

Tokenize = Callable[[list[str]], Tensor]  # captions to ``(n_captions, context_length)`` ids


def load_tokenizer(backbone: str) -> Tokenize:
    """Give what ``open_clip.get_tokenizer`` gives, for SigLIP without needing transformers."""
    architecture = open_clip_architecture(backbone)
    with loading(backbone):
        config = open_clip.get_model_config(architecture)
        text = config["text_cfg"]
        is_siglip = "init_logit_bias" in config and not text.get("hf_model_name")
        if is_siglip and (source := text.get("hf_tokenizer_name")):
            if backbone.startswith(LOCAL_PREFIX):
                source = backbone.removeprefix(LOCAL_PREFIX)
            return _siglip_tokenizer(source, text)
        try:
            return open_clip.get_tokenizer(architecture)
        except ModuleNotFoundError as error:
            raise InputError(f"{backbone}'s tokenizer needs: pip install {error.name}") from error


def _siglip_tokenizer(source: str, text_config: dict[str, Any]) -> Tokenize:
    tokenizer = compiled(Tokenizer.from_file(str(model_file(source, "tokenizer.json"))))
    pad = json.loads(model_file(source, "tokenizer_config.json").read_bytes())["pad_token"]
    pad_id, length = tokenizer.token_to_id(pad), text_config["context_length"]
    clean = get_clean_fn(text_config.get("tokenizer_kwargs", {}).get("clean", "whitespace"))

    def ids_of(caption: str) -> list[int]:
        *pieces, end = tokenizer.encode(clean(caption)).ids
        return [*pieces[: length - 1], end, *[pad_id] * length][:length]

    return lambda captions: torch.tensor([ids_of(caption) for caption in captions])
