"""CLIP's vision transformer, from its weights alone, without arithmetic that cannot matter."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from onmt_clip4cap.compute.linears import MakerOf, PlainLinear
from onmt_clip4cap.extractors.backbones.blocks import Block, BlockNames, Layers, Shapes, with_biases

NAMES = BlockNames("ln_1.", "attn.in_proj_", "attn.out_proj.", "ln_2.", "mlp.c_fc.", "mlp.c_proj.")


@dataclass(frozen=True)
class ViTSizes:
    """The sizes of a vision transformer whose output is its class token."""

    size: int  # of a picture's side, in pixels
    patch_size: int
    width: int
    mlp_width: int
    n_blocks: int
    n_heads: int
    dim: int
    has_quick_gelu: bool
    eps: ClassVar[float] = 1e-5  # of its norms

    def fits(self, weights: Mapping[str, Tensor]) -> bool:
        """Tell whether these are its weights, under open_clip's names, and no others."""
        shapes = self.outer_shapes()
        for names in self.block_names():
            shapes |= with_biases(names.layers(self.width, self.mlp_width))
        found = {name: weight.shape for name, weight in weights.items()}
        return not self.size % self.patch_size and shapes == found

    def outer_shapes(self) -> Shapes:
        width, patch = self.width, self.patch_size
        return with_biases({"ln_pre.": (width,), "ln_post.": (width,)}) | {
            "conv1.weight": (width, 3, patch, patch),
            "class_embedding": (width,),
            "positional_embedding": (1 + (self.size // patch) ** 2, width),
            "proj": (width, self.dim),
        }

    def block_names(self) -> list[BlockNames]:
        return [NAMES.under(f"transformer.resblocks.{index}.") for index in range(self.n_blocks)]

    def tower(
        self,
        weights: Mapping[str, Tensor],
        dtype: torch.dtype = torch.float32,
        maker_of: MakerOf = lambda _: PlainLinear,
    ) -> Callable[[Tensor], Tensor]:
        """Give what open_clip's tower does. With plain linear layers, gradients reach ``weights``.

        It maps normalised ``(n_frames, size, size, 3)`` pixels to ``(n_frames, dim)``.

        Args:
            weights: in float32, under open_clip's names.
            dtype: of the arithmetic, once the patches are embedded.
            maker_of: chooses the kind of each linear layer, by its name.
        """
        return self.assemble(Layers(weights, dtype, maker_of, self.eps))

    def assemble(self, layers: Layers) -> Callable[[Tensor], Tensor]:
        return ViT(self, layers)

    def blocks(self, layers: Layers) -> list[Block]:
        return [Block(layers, x, self.n_heads, self.has_quick_gelu) for x in self.block_names()]


class ViT:
    def __init__(self, sizes: ViTSizes, layers: Layers) -> None:
        weights, self._dtype = layers.weights, layers.dtype
        self._embed = layers.patch_embedding("conv1.")
        projection = weights["proj"].T.to(self._dtype, copy=True)
        self._project = layers.maker_of("proj")(projection, projection.new_zeros(sizes.dim))
        self._first = weights["class_embedding"].clone()
        self._positions = weights["positional_embedding"].clone()
        self._ln_pre, self._ln_post = layers.norm("ln_pre.", torch.float32), layers.norm("ln_post.")
        self._blocks = sizes.blocks(layers)

    def __call__(self, pixels: Tensor) -> Tensor:
        tokens = self._embed(pixels)
        first = self._first.to(tokens.dtype).expand(len(pixels), 1, -1)
        tokens = torch.cat([first, tokens], dim=1) + self._positions.to(tokens.dtype)
        tokens = self._ln_pre(tokens)  # (n_frames, 1 + n_patches, width)
        if self._dtype != torch.float32:  # otherwise autocast, if any, has chosen
            tokens = tokens.to(self._dtype)
        for block in self._blocks[:-1]:
            tokens = block(tokens)
        # Only the class token leaves the last block, so the patches need no attention and no MLP.
        token = self._blocks[-1](tokens, n_queries=1)[:, 0]
        return self._project(self._ln_post(token))
