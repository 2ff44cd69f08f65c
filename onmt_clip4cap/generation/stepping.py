"""Running clip4cap models one token at a time, for a changing set of partial captions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from onmt.models import NMTModel
from torch import Tensor

from onmt_clip4cap.model.decoder import History, Memory
from onmt_clip4cap.model.packing import Packing
from onmt_clip4cap.model.vocabulary import Vocabulary


class Hypothesis(NamedTuple):
    token_ids: list[int]  # with the end token, unless the length limit came first
    score: float
    attention: Tensor | None = None  # (n_tokens, n_frames)


@dataclass(frozen=True)
class TokenRules:
    """Which tokens a caption starts with, ends with and may not hold, and how many it has."""

    start_id: int
    end_id: int
    banned_ids: Sequence[int]
    min_length: int
    max_length: int

    @classmethod
    def of(cls, vocabulary: Vocabulary, min_length: int, max_length: int) -> "TokenRules":
        return cls(
            vocabulary.start_id, vocabulary.end_id, vocabulary.not_words, min_length, max_length
        )

    def ban(self, log_probabilities: Tensor, length: int) -> Tensor:
        """Rule out, in place, what cannot be a caption's ``length``-th token."""
        too_early = [self.end_id] if length <= self.min_length else []
        log_probabilities[:, [*self.banned_ids, *too_early]] = -torch.inf
        return log_probabilities


def top_tokens(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """``scores.topk(k)``, which on a CPU is as slow as the product that made the scores.

    The best k tokens lie in the k blocks of tokens with the best maxima, which are quick to find.
    """
    n_rows, vocab_size = scores.shape
    n_blocks = min(vocab_size // 8, math.isqrt(vocab_size * k))
    if not scores.is_cpu or n_blocks < 2 * k:
        return scores.topk(min(k, vocab_size))
    n_blocked = vocab_size - vocab_size % n_blocks  # a block is every n_blocks-th token
    blocks = scores[:, :n_blocked].unflatten(1, (-1, n_blocks)).amax(dim=1).topk(k).indices
    in_blocks = (torch.arange(0, n_blocked, n_blocks)[:, None] + blocks[:, None]).flatten(1)
    left_over = torch.arange(n_blocked, vocab_size).expand(n_rows, -1)
    token_ids = torch.cat([in_blocks, left_over], dim=1)
    values, places = scores.gather(1, token_ids).topk(k)
    return values, token_ids.gather(1, places)


def ensemble_mean(each: Iterator[Tensor], of_probabilities: bool) -> Tensor:
    """Average models' log-probabilities as they are made, so that memory holds only their sum."""
    total, n_models = next(each), 1
    for scores in each:
        total, n_models = total.float(), n_models + 1
        if of_probabilities:
            torch.logaddexp(total, scores.float(), out=total)
        else:
            total += scores
    if n_models == 1:
        return total
    return total.sub_(math.log(n_models)) if of_probabilities else total.div_(n_models)


class Stepper:
    """Gives the next token's distribution under one model, or the mean of several.

    However many partial captions a video has, its frames are encoded and stored once.
    """

    def __init__(
        self,
        models: Sequence[NMTModel],
        memories: Sequence[Memory],
        mean_of_probabilities: bool = False,
    ):
        """Take each model's memory of the videos. Every video starts with one caption."""
        self.n_videos = self._n_remembered = len(memories[0].mask)
        self.device = memories[0].mask.device
        self._models, self._memories = models, memories
        self._mean_of_probabilities = mean_of_probabilities
        self._histories = [History() for _ in models]
        self._video_of_caption = torch.arange(self.n_videos)  # on the CPU

    @classmethod
    def encoding(
        cls, models: Sequence[NMTModel], videos: Sequence[Tensor], mean_of_probabilities: bool
    ) -> "Stepper":
        """Start from ``videos``, each ``(n_frames, dim)``."""
        device = next(models[0].parameters()).device
        features = torch.cat(list(videos)).to(device)
        frames = Packing(torch.tensor([len(video) for video in videos]), device)
        memories = [
            x.decoder.remember(x.encoder.encode(features, frames), frames, features) for x in models
        ]
        return cls(models, memories, mean_of_probabilities)

    def log_probabilities(self, token_ids: Tensor) -> Tensor:
        """Add ``(n_captions,)`` tokens; return ``(n_captions, vocab_size)`` for the next."""
        by_caption = Packing(torch.ones(len(token_ids), dtype=torch.long), self.device)
        by_video = Packing(
            self._video_of_caption.bincount(minlength=self._n_remembered), self.device
        )
        # 16 bits will do: they lose less of a likely token's result than of its logit.
        each = (
            model.generator.logits(
                model.decoder.decode(token_ids, by_caption, by_video, memory, history)[0]
            ).log_softmax(dim=1)
            for model, memory, history in zip(
                self._models, self._memories, self._histories, strict=True
            )
        )
        return ensemble_mean(each, self._mean_of_probabilities)

    def keep(self, captions: Tensor) -> None:
        """Go on with these captions, which may repeat but must stay in the order of videos."""
        for history in self._histories:
            history.map_captions(lambda rows: rows.index_select(0, captions))
        self._video_of_caption = self._video_of_caption[captions.cpu()]
        alive, renumbered = self._video_of_caption.unique_consecutive(return_inverse=True)
        if len(alive) <= self._n_remembered // 2:  # now worth the copy
            for memory in self._memories:
                memory.map_videos(lambda rows: rows.index_select(0, alive.to(self.device)))
            self._video_of_caption, self._n_remembered = renumbered, len(alive)
