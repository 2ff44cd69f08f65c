"""Running clip4cap models one token at a time, for a changing set of partial captions."""

import math
from collections.abc import Sequence

import torch
from onmt.models import NMTModel
from torch import Tensor

from onmt_clip4cap.model.decoder import History
from onmt_clip4cap.model.packing import Packing


class Stepper:
    """Gives the next token's distribution under one model, or the mean of several.

    However many partial captions a video has, its frames are encoded and stored once.
    """

    def __init__(
        self, models: Sequence[NMTModel], videos: Sequence[Tensor], mean_of_probabilities: bool
    ):
        """Encode ``videos``, each ``(n_frames, dim)``. Every video starts with one caption."""
        self.n_videos = len(videos)
        self.device = videos[0].device
        self._models = models
        self._mean_of_probabilities = mean_of_probabilities
        features = torch.cat(list(videos))
        frames = Packing(torch.tensor([len(video) for video in videos]), self.device)
        self._memories = [
            x.decoder.remember(x.encoder.encode(features, frames), frames) for x in models
        ]
        self._histories = [History() for _ in models]
        self._n_remembered = len(videos)
        self._video_of_caption = torch.arange(len(videos), device=self.device)

    def log_probabilities(self, token_ids: Tensor) -> Tensor:
        """Add ``(n_captions,)`` tokens; return ``(n_captions, vocab_size)`` for the next."""
        by_caption = Packing(torch.ones(len(token_ids), dtype=torch.long), self.device)
        by_video = Packing(
            self._video_of_caption.bincount(minlength=self._n_remembered), self.device
        )
        each = []
        for model, memory, history in zip(
            self._models, self._memories, self._histories, strict=True
        ):
            states, _ = model.decoder.decode(token_ids, by_caption, by_video, memory, history)
            each.append(model.generator(states))
        if len(each) == 1:
            return each[0]
        if self._mean_of_probabilities:
            return torch.stack(each).logsumexp(dim=0) - math.log(len(each))
        return torch.stack(each).mean(dim=0)

    def keep(self, captions: Tensor) -> None:
        """Go on with these captions, which may repeat but must stay in the order of videos."""
        for history in self._histories:
            history.map_captions(lambda rows: rows.index_select(0, captions))
        self._video_of_caption = self._video_of_caption[captions]
        alive, renumbered = self._video_of_caption.unique_consecutive(return_inverse=True)
        if len(alive) <= self._n_remembered // 2:  # now worth the copy
            for memory in self._memories:
                memory.map_videos(lambda rows: rows.index_select(0, alive))
            self._video_of_caption, self._n_remembered = renumbered, len(alive)
