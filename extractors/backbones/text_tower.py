"""A model's text tower: its tokenizer, and a quicker way through CLIP's."""

import json
from collections.abc import Callable
from typing import Any

import open_clip
import torch
from open_clip import CLIP
from open_clip.tokenizer import get_clean_fn
from tokenizers import Tokenizer
from torch import Tensor, nn

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.backbones.loading import loading
from onmt_clip4cap.extractors.backbones.presets import LOCAL_PREFIX, open_clip_architecture
from onmt_clip4cap.storage.hub import compiled, model_file

Tokenize = Callable[[list[str]], Tensor]  # captions to ``(n_captions, context_length)`` ids


def encode_tokens(clip: nn.Module, tokens: Tensor) -> Tensor:
    """Give ``clip.encode_text(tokens)``: ``(n_captions, dim)`` from ``(n_captions, 77)`` ids."""
    if not _is_causal_text_tower(clip):
        return clip.encode_text(tokens)  # type: ignore[operator]
    assert isinstance(clip, CLIP)
    ends = tokens.argmax(dim=1)  # the end marker has the highest id
    # Attention is causal, so nothing after the last end marker matters.
    length = int(ends.max()) + 1
    states = clip.token_embedding(tokens[:, :length]) + clip.positional_embedding[:length]
    states = clip.transformer(states, attn_mask=clip.attn_mask[:length, :length])
    return clip.ln_final(states[torch.arange(len(ends)), ends]) @ clip.text_projection


def _is_causal_text_tower(clip: Any) -> bool:
    return (
        type(clip) is CLIP
        and clip.attn_mask is not None
        and clip.text_pool_type == "argmax"
        and isinstance(clip.text_projection, nn.Parameter)
    )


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
