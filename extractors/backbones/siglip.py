"""SigLIP's vision transformer, from its weights alone: no class token, and pooling by attention."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from onmt_clip4cap.extractors.backbones.blocks import BlockNames, Layers, Mlp, Shapes, with_biases
from onmt_clip4cap.extractors.backbones.vit import ViTSizes

NAMES = BlockNames("norm1.", "attn.qkv.", "attn.proj.", "norm2.", "mlp.fc1.", "mlp.fc2.")
PATCHES, POOL = "trunk.patch_embed.proj.", "trunk.attn_pool."
POOL_MLP = (f"{POOL}norm.", f"{POOL}mlp.fc1.", f"{POOL}mlp.fc2.")


@dataclass(frozen=True)
class SiglipSizes(ViTSizes):
    eps: ClassVar[float] = 1e-6

    def outer_shapes(self) -> Shapes:
        width, mlp_width, patch = self.width, self.mlp_width, self.patch_size
        layers: Shapes = {
            PATCHES: (width, 3, patch, patch),
            "trunk.norm.": (width,),
            f"{POOL}q.": (width, width),
            f"{POOL}kv.": (2 * width, width),
            f"{POOL}proj.": (width, width),
        }
        layers |= zip(POOL_MLP, [(width,), (mlp_width, width), (width, mlp_width)], strict=True)
        return with_biases(layers) | {
            "trunk.pos_embed": (1, (self.size // patch) ** 2, width),
            f"{POOL}latent": (1, 1, width),
        }

    def block_names(self) -> list[BlockNames]:
        return [NAMES.under(f"trunk.blocks.{index}.") for index in range(self.n_blocks)]

    def assemble(self, layers: Layers) -> Callable[[Tensor], Tensor]:
        return SiglipViT(self, layers)


class SiglipViT:
    def __init__(self, sizes: SiglipSizes, layers: Layers) -> None:
        self._n_heads, self._dtype = sizes.n_heads, layers.dtype
        self._embed = layers.patch_embedding(PATCHES)
        self._positions = layers.weights["trunk.pos_embed"].clone()
        self._blocks, self._norm = sizes.blocks(layers), layers.norm("trunk.norm.")
        self._query = layers.linear(f"{POOL}q.")(layers.weights[f"{POOL}latent"][0].to(self._dtype))
        self._keys_values, self._mix = layers.linear(f"{POOL}kv."), layers.linear(f"{POOL}proj.")
        self._mlp = Mlp(layers, *POOL_MLP, is_quick=False)

    def __call__(self, pixels: Tensor) -> Tensor:
        tokens = self._embed(pixels) + self._positions
        if self._dtype != torch.float32:  # otherwise autocast, if any, has chosen
            tokens = tokens.to(self._dtype)
        for block in self._blocks:
            tokens = block(tokens)
        n_frames, n_tokens, width = tokens.shape
        pairs = self._keys_values(self._norm(tokens.flatten(0, 1)))
        keys, values = pairs.view(n_frames, n_tokens, 2, self._n_heads, -1).permute(2, 0, 3, 1, 4)
        query = self._query.view(1, self._n_heads, 1, -1).expand(n_frames, -1, -1, -1)
        read = functional.scaled_dot_product_attention(query, keys, values)
        return self._mlp(self._mix(read.reshape(n_frames, width)))
