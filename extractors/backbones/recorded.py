"""Loading the image model that a manifest names, without trusting the manifest."""

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.backbones.backbone import Backbone
from onmt_clip4cap.extractors.backbones.loading import is_built_in
from onmt_clip4cap.extractors.backbones.tuned import load_weights, recall_tuned
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.manifests import BackboneId


def load_recorded(
    wanted: BackboneId, source: str, backbone: str | None, vtm: PathLike | None
) -> Backbone:
    """Load the weights that ``source`` records, and verify their digest."""
    origin = f"{source}: the features came from {wanted}"
    if wanted.vtm and not (vtm := vtm or recall_tuned(wanted.digest)):
        raise InputError(f"{origin}; give that file with --vtm")
    loaded, found = load_weights(backbone if vtm else trusted_name(wanted, source, backbone), vtm)
    if found.digest != wanted.digest:
        remedy = f"; {vtm} is not that file, so give it with --vtm" if wanted.vtm else ""
        raise InputError(f"{origin}, not {found}{remedy}")
    return loaded


def trusted_name(wanted: BackboneId, source: str, backbone: str | None) -> str:
    """Let a record choose only among the models that open_clip and timm list themselves.

    Any other repository or folder is opened only on the user's word, as ``backbone``.
    """
    if backbone is None and not is_built_in(wanted.backbone):
        raise InputError(
            f"{source} asks for the backbone {wanted.backbone!r}, which is not built in; if you "
            "trust it, name it with --backbone"
        )
    return backbone or wanted.backbone
