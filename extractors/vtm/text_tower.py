"""CLIP's text tower, run without the arithmetic that cannot reach its output."""

from typing import Any

import torch
from open_clip import CLIP
from torch import Tensor, nn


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
