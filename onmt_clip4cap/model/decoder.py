"""The Transformer caption decoder, TD in section 2.2 of the paper."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from onmt_clip4cap.model.layers import (
    Attention,
    FeedForward,
    KeysValues,
    LayerSettings,
    Positions,
    attention_mask,
    set_dropout,
)
from onmt_clip4cap.model.lexicon import N_HINTS, Hints, Lexicon
from onmt_clip4cap.model.packing import Packing

RowMap = Callable[[Tensor], Tensor]


@dataclass
class Memory:
    """The encoded videos as each decoder layer sees them, made once for all their captions."""

    layers: list[KeysValues]
    mask: Tensor  # (n_videos, 1, 1, n_frames)
    hints: Hints | None = None  # which follow the frames in the other two

    def map_videos(self, fn: RowMap) -> None:
        self.layers = [KeysValues(*map(fn, layer)) for layer in self.layers]
        self.mask = fn(self.mask)
        self.hints = self.hints and Hints(*map(fn, self.hints))


@dataclass
class History:
    """Each decoder layer's keys and values for the tokens decoded so far, a row a caption."""

    layers: dict[int, KeysValues] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.layers[0].keys.shape[2] if self.layers else 0

    def extend(self, layer: int, new: KeysValues) -> KeysValues:
        """Add the newest tokens to a layer's history, and return all of it."""
        if layer in self.layers:
            pairs = zip(self.layers[layer], new, strict=True)
            new = KeysValues(*(torch.cat(pair, dim=2) for pair in pairs))
        self.layers[layer] = new
        return new

    def map_captions(self, fn: RowMap) -> None:
        self.layers = {i: KeysValues(*map(fn, layer)) for i, layer in self.layers.items()}


class DecoderLayer(nn.Module):
    def __init__(self, settings: LayerSettings):
        super().__init__()
        self.self_attention = Attention(settings)
        self.video_attention = Attention(settings)
        self.feed_forward = FeedForward(settings)


class Clip4CapDecoder(nn.Module):
    """UniVL's decoder; ``-decoder_type clip4cap``."""

    attentional = True

    def __init__(self, settings: LayerSettings, n_layers: int, vocab_size: int, n_positions: int):
        super().__init__()
        self.word_lut = nn.Embedding(vocab_size, settings.width)
        self.positions = Positions(n_positions, settings)
        self.layers: Any = nn.ModuleList(DecoderLayer(settings) for _ in range(n_layers))
        self.lexicon: Lexicon | None = None
        self.state: dict[str, Any] = {}

    @classmethod
    def from_opt(cls, opt: Namespace, embeddings: nn.Module | None = None) -> "Clip4CapDecoder":
        """Build from options. UniVL's own embedding takes the place of ``embeddings``."""
        settings = LayerSettings.from_opt(opt)
        self = cls(settings, opt.dec_layers, opt.vocab_size, opt.token_positions)
        if n_words := vars(opt).get("lexicon_size"):
            self.lexicon = Lexicon(n_words, opt.feat_vec_size, settings.width, settings.dropout)
        return self

    def remember(self, frames: Tensor, by_video: Packing, features: Tensor | None) -> Memory:
        """Prepare the encoder's packed output, and for a lexicon its input, for :meth:`decode`."""
        is_padding, hints = by_video.is_padding, None
        if self.lexicon:
            assert features is not None
            hints = self.lexicon.hints(by_video.unpack(features), is_padding, self.word_lut)
            grid = torch.cat([by_video.unpack(frames), hints.states.to(frames.dtype)], dim=1)
            is_padding = nn.functional.pad(is_padding, (0, N_HINTS))
            frames = grid.flatten(0, 1)
            by_video = Packing(torch.full((len(grid),), grid.shape[1]), grid.device)
        layers = [layer.video_attention.keys_values(frames, by_video) for layer in self.layers]
        return Memory(layers, attention_mask(is_padding[:, None]), hints)

    def decode(
        self,
        token_ids: Tensor,
        by_caption: Packing,
        by_video: Packing,
        memory: Memory,
        history: History,
    ) -> tuple[Tensor, Tensor]:
        """Decode the tokens that follow ``history``: whole captions, or one token of each.

        Args:
            token_ids: ``(n_tokens,)``, caption after caption and video after video.
            by_caption: these tokens with a row a caption, or whole captions sharing rows.
            by_video: the same tokens with a row for each video in ``memory``.
            history: empty at a caption's start; extended in place.

        Returns:
            ``(n_tokens, width)`` outputs, and the last layer's attention over the frames,
            ``(n_videos, n_heads, tokens a video, n_frames)``. With a lexicon, each output is
            followed by what it adds to the logits of its video's hints, and by their ids.
        """
        n_past = len(history)
        places = torch.arange(n_past + by_caption.n_columns, device=token_ids.device)
        is_future = places > places[n_past:, None]  # which also hides a caption's padding
        is_other_caption = places < by_caption.first_columns[..., None]
        mask = attention_mask(is_future | is_other_caption)
        tokens = self.positions(self.word_lut(token_ids), n_past + by_caption.positions)
        for i, layer in enumerate(self.layers):
            caption = history.extend(i, layer.self_attention.keys_values(tokens, by_caption))
            tokens, _ = layer.self_attention(tokens, by_caption, caption, mask)
            tokens, weights = layer.video_attention(tokens, by_video, memory.layers[i], memory.mask)
            tokens = layer.feed_forward(tokens)
        if not (self.lexicon and memory.hints):
            return tokens, weights
        bonuses = self.lexicon.point(by_video.unpack(tokens), memory.hints).float()
        hinted = memory.hints.token_ids[:, None].expand_as(bonuses)
        copies = by_video.pack(torch.cat([bonuses, hinted], dim=2))
        return torch.cat([tokens, copies], dim=1), weights[..., :-N_HINTS]

    # The rest is OpenNMT-py's interface: padded, time-first, and with one caption a video.

    def init_state(self, src: Tensor, memory_bank: Tensor, enc_hidden: None) -> None:
        self.state = {"features": src[:, :, 0].transpose(0, 1).contiguous()}

    def forward(
        self,
        tgt: Tensor,
        memory_bank: Tensor,
        memory_lengths: Tensor,
        step: int | None = None,
        **_: object,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Decode ``(n_tokens, batch, 1)`` ids: whole captions, or the token at ``step``.

        Returns:
            ``(n_tokens, batch, width)`` outputs, and under ``"std"`` the attention over the
            frames, ``(n_tokens, batch, n_frames)``.
        """
        if not step:
            frames = Packing(memory_lengths, tgt.device, n_columns=len(memory_bank))
            features = frames.pack(self.state["features"]) if self.lexicon else None
            memory = self.remember(frames.pack(memory_bank.transpose(0, 1)), frames, features)
            self.state |= {"memory": memory, "history": History()}
        n_tokens, batch_size = tgt.shape[:2]
        rows = Packing(torch.full((batch_size,), n_tokens), tgt.device)
        memory, history = self.state["memory"], self.state["history"]
        outputs, weights = self.decode(tgt[:, :, 0].T.flatten(), rows, rows, memory, history)
        attention = weights.float().mean(dim=1)
        return rows.unpack(outputs).transpose(0, 1), {"std": attention.transpose(0, 1)}

    def map_state(self, fn: Callable[[Tensor, int], Tensor]) -> None:
        if "memory" not in self.state:
            self.state = {name: fn(rows, 0) for name, rows in self.state.items()}
        else:
            self.state["memory"].map_videos(lambda rows: fn(rows, 0))
            self.state["history"].map_captions(lambda rows: fn(rows, 0))

    def detach_state(self) -> None:
        self.state = {}

    def update_dropout(self, dropout: float, attention_dropout: float | None = None) -> None:
        set_dropout(self, dropout, attention_dropout)
