"""``onmt_train -lexicon``: words that the image model knows, for the decoder to read and copy.

This is not in the paper. A decoder alone can name only what its training videos showed often.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from onmt_clip4cap.model.layers import Dropout, layer_norm

N_HINTS = 12
HIDDEN_SHARE = 0.3  # of the hints, in training, are known by their text embedding alone
SCORE_SCALE = 10  # scores are cosines, which differ by tenths
FIRST_USE, MOST_USES = 5, 30  # one use says much, and any past these say no more


class Hints(NamedTuple):
    """The words that match each video best, the best first."""

    token_ids: Tensor  # (n_videos, N_HINTS)
    states: Tensor  # (n_videos, N_HINTS, width)


class Lexicon(nn.Module):
    """Scores a video against fixed text embeddings, and turns its best words into hints."""

    embeddings: Tensor
    scales: Tensor
    offsets: Tensor
    token_ids: Tensor

    def __init__(self, n_words: int, feature_dim: int, width: int, dropout: float):
        super().__init__()
        self.register_buffer("embeddings", torch.zeros(n_words, feature_dim, dtype=torch.int8))
        self.register_buffer("scales", torch.zeros(n_words))
        self.register_buffer("offsets", torch.zeros(n_words))
        self.register_buffer("token_ids", torch.zeros(n_words, dtype=torch.int32))
        self.meaning = nn.Linear(feature_dim, width)
        self.strength = nn.Sequential(nn.Linear(3, width), nn.GELU(), nn.Linear(width, width))
        self.norm, self.dropout = layer_norm(width), Dropout(dropout)
        self.query = nn.Linear(width, width)

    def fill(self, token_ids: Tensor, embeddings: Tensor, offsets: Tensor) -> None:
        """Take the words. Their embeddings are rounded to 8 bits, being much of a checkpoint."""
        self.scales.copy_(embeddings.abs().amax(dim=1).clamp(min=1e-12) / 127)
        self.embeddings.copy_((embeddings / self.scales[:, None]).round())
        self.offsets.copy_(offsets)
        self.token_ids.copy_(token_ids)

    def favour(self, token_counts: Tensor, weight: float) -> None:
        """Raise the scores of the words that new captions use, by the log of how often."""
        uses = token_counts[self.token_ids].clamp(max=MOST_USES)
        self.offsets += weight * torch.log1p(FIRST_USE * uses)

    def scores(self, frames: Tensor, is_padding: Tensor) -> Tensor:
        """Match ``(n_videos, n_frames, dim)`` features with each word: ``(n_videos, n_words)``."""
        with torch.autocast(frames.device.type, enabled=False):  # 16 bits would reorder them
            frames = normalize(frames.float(), dim=2).masked_fill(is_padding[..., None], 0)
            videos = frames.sum(dim=1) / (~is_padding).sum(dim=1, keepdim=True)
            return torch.addcmul(self.offsets, videos @ self.embeddings.float().T, self.scales)

    def hints(self, frames: Tensor, is_padding: Tensor, word_lut: nn.Embedding) -> Hints:
        scores, words = self.scores(frames, is_padding).topk(N_HINTS)
        token_ids = self.token_ids[words].long()
        learnt = word_lut(token_ids)
        if self.training:  # or the decoder could not use a word that it has seldom written
            learnt = learnt * (torch.rand_like(scores) >= HIDDEN_SHARE)[..., None]
        meanings = self.meaning(self.embeddings[words] * self.scales[words, None])
        behind_best, is_best = scores - scores[:, :1], scores == scores[:, :1]
        cues = torch.stack([SCORE_SCALE * scores, 3 * SCORE_SCALE * behind_best, is_best], dim=2)
        states = self.norm(learnt + meanings + self.strength(cues))
        return Hints(token_ids, self.dropout(states))

    def point(self, states: Tensor, hints: Hints) -> Tensor:
        """Say how much to add to each hint's logit: ``(n_videos, n_tokens, N_HINTS)``."""
        return self.query(states) @ hints.states.mT * states.shape[-1] ** -0.5
