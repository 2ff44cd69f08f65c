"""What the recipe's stages read from its work folder."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import normalize

from onmt_clip4cap.features import read_features
from onmt_clip4cap.storage.text import read_lines

BACKBONE = "ViT-B-16-SigLIP2/webli"
N_FRAMES = 4


@dataclass(frozen=True)
class Sources:
    """The captions of one split of the data sets in ``work/lists``, and the features of some."""

    work: Path
    features: Path
    split: str = "train"

    @cached_property
    def captions(self) -> dict[str, list[str]]:
        """By the name of the video's feature file."""
        captions: dict[str, list[str]] = {}
        for path in sorted(self.work.glob(f"lists/*/{self.split}.src")):
            for name, text in zip(*map(read_lines, (path, path.with_suffix(".tgt"))), strict=True):
                captions.setdefault(name, []).append(text)
        return captions

    @cached_property
    def frames(self) -> dict[str, Tensor]:
        """``(n_frames, dim)`` unit vectors, for the videos that have features."""
        names = [name for name in self.captions if (self.features / name).exists()]
        return {x: normalize(torch.from_numpy(read_features(self.features / x))) for x in names}

    @cached_property
    def n_videos_with(self) -> Counter[str]:
        return Counter(x for texts in self.captions.values() for x in {*" ".join(texts).split()})

    @cached_property
    def uses(self) -> Counter[str]:
        """Of each word, and of each pair of neighbours as WordNet spells it: ``hot_dog``."""
        sentences = [text.split() for texts in self.captions.values() for text in set(texts)]
        return Counter(x for words in sentences for x in [*words, *map("_".join, pairwise(words))])
