"""``onmt_translate -consensus``: the paper's vote (equation 6), among one model's own samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.generation.stepping import Hypothesis
from onmt_clip4cap.metrics.cider import Cider, WordWeights
from onmt_clip4cap.metrics.comparison import Captions, Comparison
from onmt_clip4cap.model.vocabulary import Vocabulary

MAX_SAMPLES = 1000  # each is compared with every other
TOP_K, TEMPERATURE, SEED = 50, 0.8, 1


@dataclass(frozen=True)
class Consensus:
    """Chooses the sample that a video's other samples agree with most, by CIDEr."""

    n_samples: int
    word_weights: WordWeights
    top_k: int = TOP_K
    temperature: float = TEMPERATURE
    seed: int = SEED

    def __post_init__(self) -> None:
        if not 2 <= self.n_samples <= MAX_SAMPLES:
            raise InputError(f"consensus takes 2 to {MAX_SAMPLES} samples, not {self.n_samples}")
        if self.temperature <= 0:
            raise InputError("consensus needs a sampling temperature above 0")

    def draws(self, max_length: int) -> Tensor:
        """Return ``(n_samples, max_length)`` uniform numbers.

        Every video gets the same, so that its caption depends on neither its batch nor its place.
        """
        generator = torch.Generator().manual_seed(self.seed)
        return torch.rand(max_length, self.n_samples, generator=generator).T

    def rank(
        self, samples: Sequence[Sequence[Hypothesis]], vocabulary: Vocabulary
    ) -> list[list[Hypothesis]]:
        """Return each video's distinct samples, the most agreed with first."""
        texts = [[vocabulary.decode(x.token_ids) for x in of_video] for of_video in samples]
        comparison = Comparison.among(Captions.from_plain_text(texts))
        agreement = Cider(self.word_weights)(comparison)["CIDEr"].each.reshape(len(samples), -1)
        # Rounding makes exact ties, which go to the earlier sample, of those that differ by noise.
        orders = (-agreement.round(9)).argsort(kind="stable").tolist()
        return [
            list({of_video[i]: hypotheses[i] for i in order}.values())
            for of_video, hypotheses, order in zip(texts, samples, orders, strict=True)
        ]
