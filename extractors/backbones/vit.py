"""CLIP's vision transformer, from its weights alone, without arithmetic that cannot matter."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from onmt_clip4cap.compute.linears import Linear, MakerOf, PlainLinear

QUICK_GELU_SLOPE = 1.702  # QuickGELU(x) = SiLU(1.702 x) / 1.702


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

    def fits(self, weights: Mapping[str, Tensor]) -> bool:
        """Tell whether these are its weights, under open_clip's names, and no others."""
        width, patch, n_tokens = self.width, self.patch_size, (self.size // self.patch_size) ** 2
        shapes: dict[str, tuple[int, ...]] = {
            "conv1.weight": (width, 3, patch, patch),
            "class_embedding": (width,),
            "positional_embedding": (1 + n_tokens, width),
            "proj": (width, self.dim),
        }
        layers: dict[str, tuple[int, ...]] = {"ln_pre.": (width,), "ln_post.": (width,)}
        for block in self.block_names:
            layers |= {
                f"{block}ln_1.": (width,),
                f"{block}attn.in_proj_": (3 * width, width),
                f"{block}attn.out_proj.": (width, width),
                f"{block}ln_2.": (width,),
                f"{block}mlp.c_fc.": (self.mlp_width, width),
                f"{block}mlp.c_proj.": (width, self.mlp_width),
            }
        for name, shape in layers.items():
            shapes |= {f"{name}weight": shape, f"{name}bias": shape[:1]}
        return not self.size % patch and shapes == {k: v.shape for k, v in weights.items()}

    @property
    def block_names(self) -> list[str]:
        return [f"transformer.resblocks.{index}." for index in range(self.n_blocks)]


class ViT:
    """Gives what open_clip's tower does. With plain linear layers, gradients reach ``weights``.

    Args:
        sizes: of its layers.
        weights: in float32, under open_clip's names.
        dtype: of the arithmetic, once the patches are embedded.
        maker_of: chooses the kind of each linear layer, by its name.
    """

    def __init__(
        self,
        sizes: ViTSizes,
        weights: Mapping[str, Tensor],
        dtype: torch.dtype = torch.float32,
        maker_of: MakerOf = lambda _: PlainLinear,
    ) -> None:
        self._sizes, self._dtype = sizes, dtype
        # In 16 bits, the embedding would be the largest source of error: a cosine as low as 0.99.
        kernel = weights["conv1.weight"].permute(0, 2, 3, 1).flatten(1)
        self._embed = maker_of("conv1.")(kernel, kernel.new_zeros(sizes.width))
        projection = weights["proj"].T.to(dtype, copy=True)
        self._project = maker_of("proj")(projection, projection.new_zeros(sizes.dim))
        self._first = weights["class_embedding"].clone()
        self._positions = weights["positional_embedding"].clone()
        self._ln_pre = _layer_norm(weights, "ln_pre.", torch.float32)
        self._ln_post = _layer_norm(weights, "ln_post.", dtype)
        self._blocks = [_Block(sizes, weights, name, dtype, maker_of) for name in sizes.block_names]

    def __call__(self, pixels: Tensor) -> Tensor:
        """Map normalised ``(n_frames, size, size, 3)`` pixels to ``(n_frames, dim)``."""
        n_frames, patch = len(pixels), self._sizes.patch_size
        grid = self._sizes.size // patch
        patches = pixels.view(n_frames, grid, patch, grid, -1).transpose(2, 3)
        tokens = self._embed(patches.reshape(n_frames * grid**2, -1)).view(n_frames, grid**2, -1)
        first = self._first.to(tokens.dtype).expand(n_frames, 1, -1)
        tokens = torch.cat([first, tokens], dim=1) + self._positions.to(tokens.dtype)
        tokens = self._ln_pre(tokens)  # (n_frames, 1 + n_patches, width)
        if self._dtype != torch.float32:  # otherwise autocast, if any, has chosen
            tokens = tokens.to(self._dtype)
        for block in self._blocks[:-1]:
            tokens = block(tokens)
        # Only the class token leaves the last block, so the patches need no attention and no MLP.
        token = self._blocks[-1](tokens, n_queries=1)[:, 0]
        return self._project(self._ln_post(token))


def _layer_norm(
    weights: Mapping[str, Tensor], name: str, dtype: torch.dtype
) -> Callable[[Tensor], Tensor]:
    # Copies, so that a mapped file of weights can be let go.
    gain, bias = (weights[name + part].to(dtype, copy=True) for part in ("weight", "bias"))
    return partial(functional.layer_norm, normalized_shape=gain.shape, weight=gain, bias=bias)


class _Block:
    """Attention and an MLP, each added to its input."""

    def __init__(
        self,
        sizes: ViTSizes,
        weights: Mapping[str, Tensor],
        prefix: str,
        dtype: torch.dtype,
        maker_of: MakerOf,
    ) -> None:
        def linear(name: str, scale: float = 1, bias_scale: float = 1) -> Linear:
            weight, bias = weights[f"{prefix}{name}weight"], weights[f"{prefix}{name}bias"]
            weight = weight if scale == 1 else weight * scale
            return maker_of(prefix + name)(weight.to(dtype), (bias * bias_scale).to(dtype))

        self._sizes = sizes
        self._ln_1 = _layer_norm(weights, f"{prefix}ln_1.", dtype)
        self._ln_2 = _layer_norm(weights, f"{prefix}ln_2.", dtype)
        self._qkv, self._mix = linear("attn.in_proj_"), linear("attn.out_proj.")
        slope = QUICK_GELU_SLOPE if sizes.has_quick_gelu else 1
        self._up, self._down = linear("mlp.c_fc.", slope, slope), linear("mlp.c_proj.", 1 / slope)

    def __call__(self, tokens: Tensor, n_queries: int | None = None) -> Tensor:
        """Map ``(n_frames, n_tokens, width)`` to the first ``n_queries`` tokens' next states."""
        n_frames, n_tokens, width = tokens.shape
        qkv = self._qkv(self._ln_1(tokens.flatten(0, 1)))
        heads = qkv.view(n_frames, n_tokens, 3, self._sizes.n_heads, -1)
        queries, keys, values = heads.permute(2, 0, 3, 1, 4)  # (n_frames, n_heads, n_tokens, -1)
        read = functional.scaled_dot_product_attention(queries[:, :, :n_queries], keys, values)
        rows = self._mix(read.transpose(1, 2).reshape(-1, width))
        rows = rows + tokens[:, :n_queries].flatten(0, 1)
        normed = self._ln_2(rows)
        if self._sizes.has_quick_gelu:
            hidden = self._up(normed, silu=True)
        else:
            hidden = functional.gelu(self._up(normed))
        return (self._down(hidden) + rows).view(n_frames, -1, width)
