"""Making an image model as quick as a device allows, for when its weights no longer change."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from onmt_clip4cap.devices import has_int8, has_onednn
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors import linears
from onmt_clip4cap.extractors.backbones import Backbone, normalise
from onmt_clip4cap.extractors.settings import DEFAULT_BACKBONE
from onmt_clip4cap.extractors.vit import ViT


@torch.no_grad()
def freeze(
    backbone: Backbone, device: torch.device, dtype: torch.dtype, precision: str
) -> tuple[Callable[[Tensor], Tensor], str]:
    """Return a function that does what ``backbone.encode`` does, and its precision's name."""
    is_int8 = _chooses_int8(backbone, device, dtype, precision)
    name = "int8" if is_int8 else str(dtype).removeprefix("torch.")
    if backbone.design is None:
        return replace(backbone, source=backbone.image_tower.to(device, dtype)).encode, name
    weights = {key: weight.to(device) for key, weight in backbone.image_weights.items()}
    if is_int8:
        vit = ViT(backbone.design, weights, torch.float32, _int8_kind)
        vit(_calibration_pixels(backbone.framing.size))
    else:
        kind = linears.PackedLinear if has_onednn(device, dtype) else linears.PlainLinear
        vit = ViT(backbone.design, weights, dtype, lambda _: kind)
    mean, std = backbone.mean, backbone.std  # and nothing that keeps the loaded weights in memory
    return lambda frames: vit(normalise(frames.to(device), mean, std)), name


def _chooses_int8(
    backbone: Backbone, device: torch.device, dtype: torch.dtype, precision: str
) -> bool:
    # How far 8 bits move the features depends on the model, and is known for this one.
    suits = backbone.name == DEFAULT_BACKBONE and has_int8(device)
    if precision == "int8" and not suits:
        raise InputError(
            f"--precision int8 needs {DEFAULT_BACKBONE}, tuned or not, on a processor with "
            "AVX-512 VNNI"
        )
    return suits and (precision == "int8" or (precision == "auto" and dtype == torch.float32))


def _int8_kind(name: str) -> linears.Kind:
    # In 8 bits, the first two blocks would do more harm than all the others together.
    if name.startswith(("conv1.", "proj", "transformer.resblocks.0.", "transformer.resblocks.1.")):
        return linears.PackedLinear
    return linears.SmoothedInt8Linear if "c_fc" in name else linears.Int8Linear


def _calibration_pixels(size: int, n_pictures: int = 4) -> Tensor:
    """Make fixed pictures of blobs and blocks, so that no video affects another's features."""
    random = torch.Generator().manual_seed(0)
    pixels = torch.zeros(n_pictures, 3, size, size)
    for side in (1, 3, 8, 27, 112):
        colour, grey = (torch.randn(n_pictures, n, side, side, generator=random) for n in (3, 1))
        pixels += 0.4 * interpolate(colour + grey, size, mode="bilinear" if side % 2 else "nearest")
    return pixels.permute(0, 2, 3, 1).contiguous()
