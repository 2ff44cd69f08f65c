"""CLIP4Caption video captioning as an OpenNMT-py plugin."""

# Nothing is imported until used: the start-up hook loads this package in every Python process.
__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from onmt_clip4cap.decoding.captioner import Captioner as Captioner
else:

    def __getattr__(name: str) -> type:
        if name != "Captioner":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from onmt_clip4cap.decoding.captioner import Captioner

        return Captioner
