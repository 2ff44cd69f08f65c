"""UniVL's building blocks, which are BERT's: post-norm, erf GELU, LayerNorm with eps 1e-12."""

from argparse import Namespace
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from onmt_clip4cap.model.packing import Packing


@dataclass(frozen=True)
class LayerSettings:
    """What all layers of the encoder and the decoder have in common."""

    width: int
    n_heads: int
    feed_forward_width: int
    dropout: float = 0.0
    attention_dropout: float = 0.0

    @classmethod
    def from_opt(cls, opt: Namespace) -> "LayerSettings":
        return cls(
            opt.dec_rnn_size,
            opt.heads,
            opt.transformer_ff,
            opt.dropout[0],
            opt.attention_dropout[0],
        )


class KeysValues(NamedTuple):
    """What attention looks at; each is ``(n_rows, n_heads, n_keys, head_width)``."""

    keys: Tensor
    values: Tensor


def layer_norm(width: int) -> nn.LayerNorm:
    return nn.LayerNorm(width, eps=1e-12)


class Dropout(nn.Dropout):
    """Dropout that on a CPU cuts four 16-bit draws from each random number.

    Drawing one number a value, as torch does, takes a large share of a training step there.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p == 0 or not input.is_cpu:
            return super().forward(input)
        bits = torch.empty((input.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: input.numel()].view(input.shape)
        is_kept = draws.ge_(round(self.p * 2**16) - 2**15)  # as integers: booleans convert slowly
        return input * is_kept.to(input.dtype).div_(1 - self.p)


class AddAndNorm(nn.Module):
    """The end of each block: project, add the block's input, and normalise."""

    def __init__(self, input_width: int, settings: LayerSettings):
        super().__init__()
        self.dense = nn.Linear(input_width, settings.width)
        self.dropout = Dropout(settings.dropout)
        self.norm = layer_norm(settings.width)

    def forward(self, update: Tensor, residual: Tensor) -> Tensor:
        return self.norm(self.dropout(self.dense(update)).add_(residual))


class Attention(nn.Module):
    """Multi-head attention. Keys and values are made apart, so that they can be reused."""

    def __init__(self, settings: LayerSettings):
        super().__init__()
        self.n_heads = settings.n_heads
        self.query = nn.Linear(settings.width, settings.width)
        self.key = nn.Linear(settings.width, settings.width)
        self.value = nn.Linear(settings.width, settings.width)
        self.attention_dropout = Dropout(settings.attention_dropout)
        self.output = AddAndNorm(settings.width, settings)

    def keys_values(self, items: Tensor, packing: Packing) -> KeysValues:
        """Project packed ``(n_items, width)`` frames or tokens."""
        return KeysValues(
            packing.split_heads(self.key(items), self.n_heads),
            packing.split_heads(self.value(items), self.n_heads),
        )

    def forward(
        self, items: Tensor, packing: Packing, context: KeysValues, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Let the items in each row of ``packing`` attend to the same row of ``context``.

        Args:
            items: ``(n_items, width)``.
            mask: from :func:`attention_mask`.

        Returns:
            The new items, and ``(n_rows, n_heads, n_queries, n_keys)`` weights.
        """
        # Spelled out, because on a CPU torch's fused attention is slower for sequences this short.
        queries = packing.split_heads(self.query(items), self.n_heads)
        scores = mask.add(queries @ context.keys.mT, alpha=queries.shape[-1] ** -0.5)
        weights = scores.softmax(dim=-1)
        attended = self.attention_dropout(weights) @ context.values
        return self.output(packing.merge_heads(attended), items), weights


def attention_mask(is_blocked: Tensor) -> Tensor:
    """Turn ``(n_rows, n_queries or 1, n_keys)`` into what attention adds to every head's scores."""
    return torch.where(is_blocked[:, None], -torch.inf, 0.0)


class FeedForward(nn.Module):
    def __init__(self, settings: LayerSettings):
        super().__init__()
        self.dense = nn.Linear(settings.width, settings.feed_forward_width)
        self.output = AddAndNorm(settings.feed_forward_width, settings)

    def forward(self, items: Tensor) -> Tensor:
        return self.output(nn.functional.gelu(self.dense(items)), items)


class Positions(nn.Module):
    """The end of both embeddings: add a learned position, counted from 0, and normalise."""

    def __init__(self, n_positions: int, settings: LayerSettings):
        super().__init__()
        self.table = nn.Embedding(n_positions, settings.width)
        self.norm = layer_norm(settings.width)
        self.dropout = Dropout(settings.dropout)

    def forward(self, items: Tensor, positions: Tensor) -> Tensor:
        items = self.norm(items + self.table(positions))
        if torch.is_autocast_enabled(device := items.device.type):
            items = items.to(torch.get_autocast_dtype(device))  # once, and not in every layer
        return self.dropout(items)


def initialize(model: nn.Module) -> None:
    """Give every parameter the value that UniVL starts from."""
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.normal_(module.weight, std=0.02)
        if isinstance(module, nn.LayerNorm):
            nn.init.ones_(module.weight)
        if isinstance(module, nn.Linear | nn.LayerNorm):
            nn.init.zeros_(module.bias)


def set_dropout(model: nn.Module, dropout: float, attention_dropout: float | None = None) -> None:
    """Change the dropout rates inside a model; attention keeps its rate unless one is given."""
    rates = {"dropout": dropout, "attention_dropout": attention_dropout}
    for name, module in model.named_modules():
        if (rate := rates.get(name.rpartition(".")[2])) is not None:
            module.p = rate
