"""Settings for captioning and scoring. Light to import, so that ``--help`` can show them."""

from dataclasses import dataclass

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.generation.defaults import BEAM_SIZE
from onmt_clip4cap.storage import PathLike

MAX_CANDIDATES = 50


def check_candidates(n_candidates: int) -> None:
    if not 0 <= n_candidates <= MAX_CANDIDATES:
        raise InputError(f"--candidates must be from 0 to {MAX_CANDIDATES}, not {n_candidates}")


@dataclass(frozen=True)
class Split:
    """A list of videos, the folder of their features, and a file with their references."""

    videos: PathLike
    features: PathLike
    references: PathLike


@dataclass(frozen=True)
class Evaluation:
    """How checkpoints caption and are scored. The search defaults are ``onmt_translate``'s."""

    metrics: tuple[str, ...] | str | None = None  # BLEU, ROUGE-L and, from two videos on, CIDEr
    beam_size: int = BEAM_SIZE
    max_length: int | None = None  # 100 tokens, or as many as the longest training caption
    cleans_references: bool = True  # for perplexity, as ``clip4cap prepare`` cleans captions
    device: str = "auto"
    precision: str = "auto"
    allow_tuned_videos: bool = False

    def __post_init__(self) -> None:
        if self.beam_size < 1 or (self.max_length is not None and self.max_length < 1):
            raise InputError("--beam-size and --max-length must be 1 or more")
