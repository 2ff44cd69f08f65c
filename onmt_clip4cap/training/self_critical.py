"""``onmt_train -scst``: self-critical sequence training (Rennie et al., 2017; Luo, 2020)."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from onmt.models import NMTModel
from onmt.utils import Statistics
from torch import Tensor

from onmt_clip4cap.generation.sampling import Sampler
from onmt_clip4cap.generation.stepping import Stepper, TokenRules
from onmt_clip4cap.metrics.reward import Reward
from onmt_clip4cap.model.decoder import Memory
from onmt_clip4cap.model.vocabulary import Vocabulary
from onmt_clip4cap.training.batches import CaptionBatch
from onmt_clip4cap.training.losses import Clip4CapLoss
from onmt_clip4cap.training.shards import Corpus

logger = logging.getLogger(__name__)

TEMPERATURE = 0.7  # at 1, label smoothing puts a random word into most samples


def one_caption_a_video(corpus: Corpus) -> Corpus:
    """Self-critical training draws its own captions, so its epochs pass over videos."""
    firsts = [captions[0] for captions in corpus.captions_by_video()]
    return replace(corpus, captions=firsts, video_of_caption=np.arange(len(firsts)))


class SelfCriticalLoss(Clip4CapLoss):
    """Makes likelier those samples of a video that earn more than its other samples do.

    In evaluation mode this is the plain cross-entropy, so validation is as in any other run.
    """

    def __init__(
        self, model: NMTModel, vocabulary: Vocabulary, references: list[list[str]], n_samples: int
    ):
        super().__init__(model, label_smoothing=0)
        self._vocabulary, self._reward, self._n_samples = vocabulary, Reward(references), n_samples
        # A batch waits for its longest sample; one longer than 99% of references earns little.
        lengths = [len(ids) + 1 for ids in vocabulary.encode(list(chain.from_iterable(references)))]
        limit = min(
            int(np.quantile(lengths, 0.99)) + 1, model.decoder.positions.table.num_embeddings
        )
        self._sampler = Sampler(
            TokenRules.of(vocabulary, min_length=0, max_length=limit), temperature=TEMPERATURE
        )
        self._reward_seconds = 0.0

    def forward(self, batch: CaptionBatch) -> tuple[Tensor, Tensor]:
        """Return the loss and the mean reward, each summed over the batch's videos."""
        if not self.training:
            return super().forward(batch)
        memory = self._remember(batch)
        samples = self._sample(memory, len(batch.videos))
        rewards = self._rewards(samples, batch.videos)
        of_the_others = (rewards.sum(dim=1, keepdim=True) - rewards) / (self._n_samples - 1)
        advantages = (rewards - of_the_others).flatten()

        batch = batch.with_captions(samples, self._vocabulary.start_id)
        losses, _ = self._token_losses(batch, memory)
        scale = advantages.repeat_interleave(batch.tokens_per_caption).to(losses)
        total_reward = rewards.mean(dim=1).sum().to(losses.device)
        return (scale * losses).sum() / self._n_samples, total_reward

    def _logits(self, states: Tensor) -> Tensor:
        """In training, give the logits of the distribution that the samples came from.

        Under any other, the model escapes blame for bad samples by favouring tokens never drawn.
        """
        logits = super()._logits(states)
        if not self.training:
            return logits
        banned = logits.new_zeros(logits.shape[1])
        banned[self._vocabulary.not_words] = -torch.inf
        return banned.add(logits, alpha=1 / TEMPERATURE)

    @torch.no_grad()
    def _sample(self, memory: Memory, n_videos: int) -> list[list[list[int]]]:
        self.model.eval()
        shape = (n_videos, self._n_samples, self._sampler.tokens.max_length)
        draws = torch.rand(shape).to(memory.mask.device)
        samples = self._sampler(Stepper([self.model], [replace(memory)]), draws)
        self.model.train()
        torch.clear_autocast_cache()  # it now holds 16-bit weights that no gradient would reach
        return [[sample.token_ids for sample in of_video] for of_video in samples]

    def _rewards(self, samples: Sequence[Sequence[list[int]]], videos: np.ndarray) -> Tensor:
        start, vocabulary = time.perf_counter(), self._vocabulary
        captions = [[vocabulary.decode(ids) for ids in of_video] for of_video in samples]
        has_ended = [ids[-1] == vocabulary.end_id for of_video in samples for ids in of_video]
        rewards = self._reward(captions, videos, has_ended)
        self._reward_seconds += time.perf_counter() - start
        return torch.from_numpy(rewards).view(len(videos), -1)

    def count(self, tokens_per_caption: np.ndarray) -> int:
        return len(tokens_per_caption)  # a batch names each of its videos by one caption

    def statistics(self) -> Statistics:
        return _RewardStatistics(self)


class _RewardStatistics(Statistics):
    """For progress reports. ``n_correct`` holds the summed reward, and ``n_words`` the videos."""

    def __init__(self, loss: SelfCriticalLoss):
        super().__init__()
        self._loss, loss._reward_seconds = loss, 0.0

    def output(self, step: int, num_steps: int, learning_rate: float, start: float) -> None:
        share = self._loss._reward_seconds / max(self.elapsed_time(), 1e-9)
        logger.info(
            "Step %d/%d; reward (x100): %.2f; lr: %.2e; %.0f%% of the time on rewards; %.0f sec",
            *(step, num_steps, self.accuracy(), learning_rate, 100 * share, time.time() - start),
        )

    def log_tensorboard(self, prefix: str, writer: Any, learning_rate: float, step: int) -> None:
        writer.add_scalar(f"{prefix}/reward", self.accuracy() / 100, step)
        writer.add_scalar(f"{prefix}/lr", learning_rate, step)
