"""The Transformer video encoder, TE in section 2.2 of the paper."""

from argparse import Namespace

from torch import Tensor, nn

from onmt_clip4cap.model.layers import (
    Attention,
    Dropout,
    FeedForward,
    LayerSettings,
    Positions,
    attention_mask,
    layer_norm,
    set_dropout,
)
from onmt_clip4cap.model.packing import Packing


class EncoderLayer(nn.Module):
    def __init__(self, settings: LayerSettings):
        super().__init__()
        self.self_attention = Attention(settings)
        self.feed_forward = FeedForward(settings)

    def forward(self, frames: Tensor, by_video: Packing) -> Tensor:
        context = self.self_attention.keys_values(frames, by_video)
        mask = attention_mask(by_video.is_padding[:, None])
        frames, _ = self.self_attention(frames, by_video, context, mask)
        return self.feed_forward(frames)


class Clip4CapEncoder(nn.Module):
    """UniVL's visual encoder; ``-encoder_type clip4cap``."""

    def __init__(
        self,
        settings: LayerSettings,
        n_layers: int,
        feature_dim: int,
        n_positions: int,
        feature_dropout: float = 0.0,
    ):
        super().__init__()
        self.feature_norm = layer_norm(feature_dim)
        self.feature_dropout = Dropout(feature_dropout)  # not in UniVL; used only in training
        self.projection = nn.Linear(feature_dim, settings.width)
        self.positions = Positions(n_positions, settings)
        self.layers = nn.ModuleList(EncoderLayer(settings) for _ in range(n_layers))

    @classmethod
    def from_opt(cls, opt: Namespace, embeddings: nn.Module | None = None) -> "Clip4CapEncoder":
        """Build from options. UniVL's own embedding takes the place of ``embeddings``."""
        settings = LayerSettings.from_opt(opt)
        return cls(
            settings, opt.enc_layers, opt.feat_vec_size, opt.frame_positions, opt.feature_dropout
        )

    def encode(self, features: Tensor, by_video: Packing) -> Tensor:
        """Turn packed ``(n_frames, feature_dim)`` features into ``(n_frames, width)``."""
        frames = self.projection(self.feature_dropout(self.feature_norm(features)))
        frames = self.positions(frames, by_video.positions)
        for layer in self.layers:
            frames = layer(frames, by_video)
        return frames

    def forward(self, src: Tensor, lengths: Tensor) -> tuple[None, Tensor, Tensor]:
        """OpenNMT-py's interface, which is padded and time-first.

        Args:
            src: ``(n_frames, batch, 1, feature_dim)``.
            lengths: ``(batch,)`` frame counts.

        Returns:
            No final state, the ``(n_frames, batch, width)`` memory bank, and ``lengths``.
        """
        by_video = Packing(lengths, src.device, n_columns=len(src))
        frames = self.encode(by_video.pack(src[:, :, 0].transpose(0, 1)), by_video)
        return None, by_video.unpack(frames).transpose(0, 1), lengths

    def update_dropout(self, dropout: float, attention_dropout: float | None = None) -> None:
        set_dropout(self, dropout, attention_dropout)
