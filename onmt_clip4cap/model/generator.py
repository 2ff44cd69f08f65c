"""The output head: from decoder states to the next token's distribution."""

import torch
from torch import Tensor, nn

from onmt_clip4cap.model.layers import layer_norm


class Generator(nn.Module):
    """UniVL's head: linear, GELU, LayerNorm, then the decoder's token table and a bias."""

    def __init__(self, word_lut: nn.Embedding):
        super().__init__()
        vocab_size, width = word_lut.weight.shape
        self.dense = nn.Linear(width, width)
        self.norm = layer_norm(width)
        self.weight = word_lut.weight
        self.bias = nn.Parameter(torch.zeros(vocab_size))

    def logits(self, states: Tensor) -> Tensor:
        """Turn the decoder's outputs into ``(..., vocab_size)``."""
        logits, copies = self.project(self.transform(states)), states[..., self.weight.shape[1] :]
        if copies.numel():  # from a decoder with a lexicon
            bonuses, token_ids = copies.chunk(2, dim=-1)
            logits.scatter_add_(-1, token_ids.long(), bonuses.to(logits.dtype))
        return logits

    def transform(self, states: Tensor) -> Tensor:
        return self.norm(nn.functional.gelu(self.dense(states[..., : self.weight.shape[1]])))

    def project(self, states: Tensor) -> Tensor:
        return nn.functional.linear(states, self.weight, self.bias)

    def forward(self, states: Tensor) -> Tensor:
        """Return log-probabilities, as OpenNMT-py expects."""
        return self.logits(states).log_softmax(dim=-1, dtype=self.bias.dtype)
