"""CLIP4Caption video captioning as an OpenNMT-py plugin."""

# Nothing is imported until used: the start-up hook loads this package in every Python process.
__version__ = "0.3.0"

_HOMES = {
    "Captioner": "decoding.captioner",
    "Description": "decoding.describing",
    "STARTER": "starter",
    "VideoIndex": "extractors.vtm.search",
    "train": "pipeline",
    "train_captioner": "training.launching",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from onmt_clip4cap.decoding.captioner import Captioner as Captioner
    from onmt_clip4cap.decoding.describing import Description as Description
    from onmt_clip4cap.extractors.vtm.search import VideoIndex as VideoIndex
    from onmt_clip4cap.pipeline import train as train
    from onmt_clip4cap.starter import STARTER as STARTER
    from onmt_clip4cap.training.launching import train_captioner as train_captioner
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
