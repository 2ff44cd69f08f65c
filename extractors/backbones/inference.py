"""Making an image model as quick as a device allows, for when its weights no longer change."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from onmt_clip4cap.compute import linears
from onmt_clip4cap.compute.devices import choose_inference_dtype, has_onednn
from onmt_clip4cap.extractors.backbones.backbone import Backbone, normalise
from onmt_clip4cap.extractors.backbones.presets import PRESETS


@torch.no_grad()
def for_inference(
    backbone: Backbone, device: torch.device, precision: str
) -> tuple[Callable[[Tensor], Tensor], torch.dtype]:
    """Return a function that does what ``backbone.encode`` does, and the type it multiplies in."""
    suits_int8 = backbone.name in PRESETS and "int8" in PRESETS[backbone.name].precisions
    dtype = choose_inference_dtype(precision, device, suits_int8)
    if backbone.sizes is None:
        return replace(backbone, source=backbone.image_tower.to(device, dtype)).encode, dtype
    weights = {key: weight.to(device) for key, weight in backbone.image_weights.items()}
    if dtype == torch.int8:
        vit = backbone.sizes.tower(weights, torch.float32, _int8_maker)
        vit(_calibration_pixels(backbone.framing.size))
    else:
        maker = linears.PackedLinear if has_onednn(device, dtype) else linears.PlainLinear
        vit = backbone.sizes.tower(weights, dtype, lambda _: maker)
    mean, std = backbone.mean, backbone.std  # and nothing that keeps the loaded weights in memory
    return lambda frames: vit(normalise(frames.to(device), mean, std)), dtype


def _int8_maker(name: str) -> linears.LinearMaker:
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
