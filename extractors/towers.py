"""CLIP's two towers, run without the arithmetic that cannot reach their output."""

from typing import Any

import torch
from open_clip import CLIP
from open_clip.transformer import ResidualAttentionBlock, VisionTransformer
from torch import Tensor, nn


def encode_pixels(tower: nn.Module, pixels: Tensor) -> Tensor:
    """Give ``tower(pixels)``: ``(n_frames, dim)`` from normalised ``(n_frames, 3, size, size)``."""
    if not _is_class_token_vit(tower):
        return tower(pixels)
    assert isinstance(tower, VisionTransformer)
    *blocks, last = tower.transformer.resblocks
    tokens = tower._embeds(pixels)  # (n_frames, 1 + n_patches, width)
    for block in blocks:
        tokens = block(tokens)
    # Only the class token leaves the last block, so the patches need no queries and no MLP.
    normed = last.ln_1(tokens)
    token = tokens[:, :1] + last.ls_1(last.attention(normed[:, :1], normed, normed))
    token = token + last.ls_2(last.mlp(last.ln_2(token)))
    return tower.ln_post(token[:, 0]) @ tower.proj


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


def _is_class_token_vit(tower: Any) -> bool:
    return (
        type(tower) is VisionTransformer
        and type(tower.transformer.resblocks[-1]) is ResidualAttentionBlock
        and tower.pool_type == "tok"
        and tower.attn_pool is None
        and tower.proj is not None
    )


def _is_causal_text_tower(clip: Any) -> bool:
    return (
        type(clip) is CLIP
        and clip.attn_mask is not None
        and clip.text_pool_type == "argmax"
        and isinstance(clip.text_projection, nn.Parameter)
    )
