"""Backbones' names, and the table of those that are read straight from their files.

That saves the seconds that importing open_clip and timm takes. To add a backbone, add a row.
"""

from dataclasses import dataclass

from onmt_clip4cap.extractors.backbones.siglip import SiglipSizes
from onmt_clip4cap.extractors.backbones.vit import ViTSizes
from onmt_clip4cap.extractors.settings import DEFAULT_BACKBONE, Framing

TIMM_PREFIX = "timm/"
# open_clip's names for a model that comes with its own configuration.
HUB_PREFIX, LOCAL_PREFIX = "hf-hub:", "local-dir:"


@dataclass(frozen=True)
class Preset:
    file: tuple[str, str]  # a repository of the model hub, and its safetensors file
    sizes: ViTSizes
    framing: Framing
    precisions: tuple[str, ...] = ()  # beyond 16 and 32 bits, those whose harm has been measured
    mean: tuple[float, ...] = (0.48145466, 0.4578275, 0.40821073)
    std: tuple[float, ...] = (0.26862954, 0.26130258, 0.27577711)


PRESETS = {
    DEFAULT_BACKBONE: Preset(
        ("timm/vit_base_patch32_clip_224.openai", "open_clip_model.safetensors"),
        ViTSizes(224, 32, 768, 3072, n_blocks=12, n_heads=12, dim=512, has_quick_gelu=True),
        Framing(224, 224),
        precisions=("int8",),
    ),
    "ViT-B-16-SigLIP2/webli": Preset(
        ("timm/ViT-B-16-SigLIP2", "open_clip_model.safetensors"),
        SiglipSizes(224, 16, 768, 3072, n_blocks=12, n_heads=12, dim=768, has_quick_gelu=False),
        Framing(224, 224, "squash"),
        mean=(0.5, 0.5, 0.5),
        std=(0.5, 0.5, 0.5),
    ),
}


def open_clip_architecture(name: str) -> str:
    """Return the part of a backbone's name that open_clip calls the model's name."""
    return name if name.startswith((HUB_PREFIX, LOCAL_PREFIX)) else name.partition("/")[0]
