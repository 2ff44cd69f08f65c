"""Getting back the image model that made a checkpoint's features, without trusting the file."""

import torch

from onmt_clip4cap.decoding.loading import LoadedModel
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.backbones.backbone import Backbone
from onmt_clip4cap.extractors.backbones.loading import load_backbone
from onmt_clip4cap.extractors.backbones.recorded import load_recorded, trusted_name
from onmt_clip4cap.extractors.backbones.tuned import load_weights
from onmt_clip4cap.extractors.settings import DEFAULT_BACKBONE, DEFAULT_SAMPLING, Sampling
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.manifests import BackboneId
from onmt_clip4cap.training.checkpoints import load_checkpoint

#: The entry of ``checkpoint["clip4cap"]`` in which an export carries its tuned image tower.
TOWER_KEY = "image_tower"


def load_image_model(
    model: LoadedModel, backbone: str | None = None, vtm: PathLike | None = None
) -> tuple[Backbone, BackboneId]:
    """Load the weights that a model's features came from: recorded, embedded or named."""
    if model.manifest is None:
        if backbone is None and vtm is None:
            raise InputError(
                f"{model.source} does not record which image model made its features; name it "
                f"with --backbone (OpenAI's CLIP ViT-B/32 is {DEFAULT_BACKBONE}) or --vtm"
            )
        loaded, found = load_weights(backbone, vtm)
        black = torch.zeros(1, loaded.framing.size, loaded.framing.size, 3)
        model.fit_video(loaded.encode(black).detach().numpy(), loaded.name)  # checks the width
        return loaded, found
    wanted = model.manifest.weights
    embedded = wanted.vtm and vtm is None and _load_embedded(model.source, wanted, backbone)
    return embedded or load_recorded(wanted, model.source, backbone, vtm), wanted


def sampling_of(
    model: LoadedModel, rate: float | None, max_frames: int | None, frames: int | None
) -> Sampling:
    """Sample as the model's features were or, if that is unknown, as ``clip4cap extract`` does."""
    recorded = model.manifest.sampling if model.manifest else DEFAULT_SAMPLING
    sampling = recorded.overridden(rate, max_frames, frames)
    # Frames that the model would thin out need not be encoded.
    return sampling if sampling.max_frames else sampling.overridden(None, model.opt.max_frames)


def _load_embedded(source: str, wanted: BackboneId, backbone: str | None) -> Backbone | None:
    match load_checkpoint(source)["clip4cap"].get(TOWER_KEY):
        case None:
            return None
        case {"state_dict": dict(state), "digest": digest}:
            name = trusted_name(wanted, source, backbone)
            loaded = load_backbone(name, state, is_tower_state=True)
            if loaded.digest() == digest:
                return loaded
    raise InputError(f"the tuned weights in {source} are damaged, or are not for this --backbone")
