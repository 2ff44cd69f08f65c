"""Drawing many captions a video at random."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from onmt_clip4cap.generation.stepping import Hypothesis, Stepper, TokenRules, top_tokens


@dataclass(frozen=True)
class Sampler:
    """Samples of a video that begin alike share the model's work until they part."""

    tokens: TokenRules
    top_k: int = 0  # 0 or less draws from all tokens
    temperature: float = 1.0

    def __call__(self, stepper: Stepper, draws: Tensor) -> list[Sequence[Hypothesis]]:
        """Return each video's samples, scored by their log-probability.

        Args:
            draws: ``(n_videos, n_samples, max_length)`` uniform numbers, which decide the tokens.
        """
        n_videos, n_samples, _ = draws.shape
        samples = torch.arange(n_videos * n_samples, device=stepper.device)  # those not yet ended
        prefixes = samples // n_samples  # each one's row in the stepper
        token_ids = samples.new_zeros(len(samples), self.tokens.max_length)
        lengths, scores = torch.zeros_like(samples), torch.zeros_like(samples, dtype=torch.float32)
        last_ids = samples.new_full((n_videos,), self.tokens.start_id)
        for step in range(self.tokens.max_length):
            log_probabilities = self.tokens.ban(stepper.log_probabilities(last_ids), step + 1)
            draw = draws[samples // n_samples, samples % n_samples, step]
            chosen = self._choose(log_probabilities, prefixes, draw)
            token_ids[samples, step], lengths[samples] = chosen, step + 1
            scores[samples] += log_probabilities[prefixes, chosen]

            goes_on = (chosen != self.tokens.end_id).nonzero()[:, 0]
            if len(goes_on) == 0:
                break
            vocab_size = log_probabilities.shape[1]
            branches, prefixes = (prefixes * vocab_size + chosen)[goes_on].unique(True, True)
            samples, last_ids = samples[goes_on], branches % vocab_size
            stepper.keep(branches // vocab_size)
        rows = zip(
            token_ids[:, : step + 1].tolist(), lengths.tolist(), scores.tolist(), strict=True
        )
        found = [Hypothesis(ids[:length], score) for ids, length, score in rows]
        return [found[first : first + n_samples] for first in range(0, len(found), n_samples)]

    def _choose(self, log_probabilities: Tensor, prefixes: Tensor, draws: Tensor) -> Tensor:
        """Give each sample the token at which its prefix's distribution passes its draw."""
        token_ids = None
        if self.top_k > 0:
            log_probabilities, token_ids = top_tokens(log_probabilities, self.top_k)
        probabilities = (log_probabilities.float() / self.temperature).softmax(dim=1)
        passed = probabilities.cumsum(dim=1)[prefixes]
        # 1 - draw is never 0, so a token of probability 0 is never taken.
        places = torch.searchsorted(passed, (1 - draws[:, None]) * passed[:, -1:])[:, 0]
        return places if token_ids is None else token_ids[prefixes, places]
