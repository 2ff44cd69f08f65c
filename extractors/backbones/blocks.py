"""The parts that CLIP's and SigLIP's vision transformers share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from onmt_clip4cap.compute.linears import Linear, MakerOf

QUICK_GELU_SLOPE = 1.702  # QuickGELU(x) = SiLU(1.702 x) / 1.702

Shapes = dict[str, tuple[int, ...]]


class BlockNames(NamedTuple):
    """What comes before ``weight`` and ``bias`` in the names of a block's layers."""

    ln_1: str
    qkv: str
    mix: str
    ln_2: str
    up: str
    down: str

    def under(self, prefix: str) -> "BlockNames":
        return BlockNames(*(prefix + name for name in self))

    def layers(self, width: int, mlp_width: int) -> Shapes:
        attention = (width,), (3 * width, width), (width, width)
        mlp = (width,), (mlp_width, width), (width, mlp_width)
        return dict(zip(self, attention + mlp, strict=True))


def with_biases(layers: Shapes) -> Shapes:
    """Turn the shape of each layer's weight into the shapes of all their tensors."""
    weights = {f"{name}weight": shape for name, shape in layers.items()}
    return weights | {f"{name}bias": shape[:1] for name, shape in layers.items()}


@dataclass(frozen=True)
class Layers:
    """Makes layers from float32 weights, by name."""

    weights: Mapping[str, Tensor]
    dtype: torch.dtype
    maker_of: MakerOf
    eps: float

    def linear(self, name: str, scale: float = 1, bias_scale: float = 1) -> Linear:
        weight, bias = self.weights[f"{name}weight"], self.weights[f"{name}bias"]
        weight = weight if scale == 1 else weight * scale
        return self.maker_of(name)(weight.to(self.dtype), (bias * bias_scale).to(self.dtype))

    def norm(self, name: str, dtype: torch.dtype | None = None) -> Callable[[Tensor], Tensor]:
        # Copies, so that a mapped file of weights can be let go.
        gain, bias = (
            self.weights[name + part].to(dtype or self.dtype, copy=True)
            for part in ("weight", "bias")
        )
        return partial(
            functional.layer_norm, normalized_shape=gain.shape, weight=gain, bias=bias, eps=self.eps
        )

    def patch_embedding(self, name: str) -> Callable[[Tensor], Tensor]:
        """Map ``(n_frames, size, size, 3)`` pixels to ``(n_frames, n_patches, width)``."""
        # In 16 bits, this would be the largest source of error: a cosine as low as 0.99.
        kernel = self.weights[f"{name}weight"].permute(0, 2, 3, 1)
        bias = self.weights.get(f"{name}bias", kernel.new_zeros(len(kernel))).clone()
        embed, patch = self.maker_of(name)(kernel.flatten(1), bias), kernel.shape[1]

        def embedded(pixels: Tensor) -> Tensor:
            n_frames, grid = len(pixels), pixels.shape[1] // patch
            patches = pixels.view(n_frames, grid, patch, grid, -1).transpose(2, 3)
            return embed(patches.reshape(n_frames * grid**2, -1)).view(n_frames, grid**2, -1)

        return embedded


class Mlp:
    """A norm and two layers, added to their ``(n_rows, width)`` input."""

    def __init__(self, layers: Layers, norm: str, up: str, down: str, is_quick: bool) -> None:
        slope = QUICK_GELU_SLOPE if is_quick else 1
        self._norm, self._is_quick = layers.norm(norm), is_quick
        self._up, self._down = layers.linear(up, slope, slope), layers.linear(down, 1 / slope)

    def __call__(self, rows: Tensor) -> Tensor:
        hidden = self._up(self._norm(rows), silu=self._is_quick)
        return self._down(hidden if self._is_quick else functional.gelu(hidden)) + rows


class Block:
    """Attention and an MLP, each added to its input."""

    def __init__(self, layers: Layers, names: BlockNames, n_heads: int, is_quick: bool) -> None:
        self._norm, self._n_heads = layers.norm(names.ln_1), n_heads
        self._qkv, self._mix = layers.linear(names.qkv), layers.linear(names.mix)
        self._mlp = Mlp(layers, names.ln_2, names.up, names.down, is_quick)

    def __call__(self, tokens: Tensor, n_queries: int | None = None) -> Tensor:
        """Map ``(n_frames, n_tokens, width)`` to the first ``n_queries`` tokens' next states."""
        n_frames, n_tokens, width = tokens.shape
        qkv = self._qkv(self._norm(tokens.flatten(0, 1)))
        heads = qkv.view(n_frames, n_tokens, 3, self._n_heads, -1)
        queries, keys, values = heads.permute(2, 0, 3, 1, 4)  # (n_frames, n_heads, n_tokens, -1)
        read = functional.scaled_dot_product_attention(queries[:, :, :n_queries], keys, values)
        rows = self._mix(read.transpose(1, 2).reshape(-1, width))
        return self._mlp(rows + tokens[:, :n_queries].flatten(0, 1)).view(n_frames, -1, width)
