"""Which pairs and frames each step trains on.

A batch follows from the seed and its step's number alone. That makes a resumed run, and a run
over any number of processes, see the same data.
"""

from collections.abc import Callable, Generator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from onmt_clip4cap.compute.processes import Process
from onmt_clip4cap.compute.threads import drawn_ahead, thread_pool
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.sampling import sample_tsn, thin_evenly
from onmt_clip4cap.extractors.vtm.captioned import CaptionedVideo
from onmt_clip4cap.extractors.vtm.frame_cache import FrameCache
from onmt_clip4cap.extractors.vtm.settings import Recipe

BATCHES_AHEAD = 4


class PairBatch(NamedTuple):
    """One process's share of a step's pairs."""

    frames: Tensor  # (all frames of the share, size, size, 3) RGB bytes
    n_frames: Tensor  # (share,), how many of those belong to each pair
    tokens: Tensor  # (share, context_length)
    videos: Tensor  # (batch,), each pair's video, over all the processes in order


class Batches:
    """Every step's batch. An epoch's last pairs are dropped if they do not fill one."""

    def __init__(
        self,
        videos: Sequence[CaptionedVideo],
        cache: FrameCache,
        tokenize: Callable[[list[str]], Tensor],
        recipe: Recipe,
        process: Process,
    ) -> None:
        self._videos, self._cache, self._tokenize = videos, cache, tokenize
        self._recipe, self._process = recipe, process
        self._pairs_of = lru_cache(BATCHES_AHEAD)(self._shuffled_pairs)
        n_pairs, n_processes = len(self._pairs_of(0)), process.world_size
        self.batch_size = min(recipe.batch_size, n_pairs // n_processes * n_processes)
        if self.batch_size % n_processes or not self.batch_size:
            raise InputError(
                f"{n_processes} processes cannot share batches of {recipe.batch_size} out of "
                f"{n_pairs} pairs equally; choose a --batch-size that they divide"
            )
        self.steps_per_epoch = n_pairs // self.batch_size

    def __len__(self) -> int:
        return self._recipe.epochs * self.steps_per_epoch

    def __getitem__(self, step: int) -> PairBatch:
        epoch, position = divmod(step, self.steps_per_epoch)
        pairs = self._pairs_of(epoch)[position * self.batch_size :][: self.batch_size]
        share = np.split(pairs, self._process.world_size)[self._process.rank]
        frames = [self._frames(video, caption, epoch) for video, caption in share]
        return PairBatch(
            torch.from_numpy(np.concatenate(frames)),
            torch.tensor([len(of_pair) for of_pair in frames]),
            self._tokenize([self._videos[video].captions[caption] for video, caption in share]),
            torch.tensor(pairs[:, 0]),
        )

    def from_step(self, first: int) -> Generator[PairBatch, None, None]:
        """Yield the remaining batches, preparing the next few meanwhile.

        Threads do that. Processes would pass the frames through ``/dev/shm``, which in a
        container is often smaller than one batch.
        """
        with thread_pool(BATCHES_AHEAD) as pool:
            started = (pool.submit(self.__getitem__, step) for step in range(first, len(self)))
            yield from (batch.result() for batch in drawn_ahead(started, BATCHES_AHEAD))

    def _shuffled_pairs(self, epoch: int) -> np.ndarray:
        """Return ``(n_pairs, 2)`` indices: a video, and one of its captions."""
        random = np.random.default_rng([self._recipe.seed, epoch])
        limit = self._recipe.captions_per_video or None
        pairs = [
            (index, caption)
            for index, video in enumerate(self._videos)
            for caption in random.permutation(len(video.captions))[:limit]
        ]
        return random.permutation(pairs)

    def _frames(self, video: int, caption: int, epoch: int) -> np.ndarray:
        frames = self._cache[video]
        if self._recipe.sampling == "fixed":
            return frames[thin_evenly(len(frames), self._recipe.frames)]
        random = np.random.default_rng([self._recipe.seed, epoch, video, caption, 1])
        return frames[sample_tsn(len(frames), self._recipe.frames, random)]
