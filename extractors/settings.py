"""What users can choose about extraction. Light to import, so that ``--help`` is instant."""

from dataclasses import dataclass

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.storage.manifests import Sampling

DEFAULT_BACKBONE = "ViT-B-32-quickgelu/openai"
PRECISIONS = ("auto", "fp32")
ENCODER_PRECISIONS = (*PRECISIONS, "int8")


@dataclass(frozen=True)
class Framing:
    """How a picture of any shape becomes a model's square input."""

    size: int
    resize_to: int  # the side of the square that is then cropped to ``size``
    # The side that is made ``resize_to`` long: "shortest", "longest" (padded) or "squash" (both).
    resize_mode: str = "shortest"
    interpolation: str = "bicubic"


@dataclass(frozen=True)
class Hardware:
    """Where and how the work is done. None of this changes which frames or weights are used."""

    device: str = "auto"
    precision: str = "auto"  # the quickest that suits the device, "fp32" or "int8"
    decoders: int = 0  # videos decoded at once; 0 is one a processor core
    timeout_seconds: float = 60.0  # the longest wait for a video's next frame

    def __post_init__(self) -> None:
        if self.precision not in ENCODER_PRECISIONS:
            raise InputError(f"--precision must be auto, fp32 or int8, not {self.precision!r}")
        if self.decoders < 0:
            raise InputError(f"--decoders must be 0 (one a core) or more, not {self.decoders}")
        if not 0 < self.timeout_seconds <= 86400:
            raise InputError(
                f"--timeout must be above 0 and at most 86400 seconds, not {self.timeout_seconds}"
            )


DEFAULT_SAMPLING = Sampling()
DEFAULT_HARDWARE = Hardware()
