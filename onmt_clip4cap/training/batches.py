"""Which captions make up each batch, and the tensors for them."""

import math
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count

import numpy as np
import torch
from torch import Tensor

from onmt_clip4cap.extractors.sampling import thin_evenly, thinned
from onmt_clip4cap.model.building import is_clip4cap
from onmt_clip4cap.model.vocabulary import Vocabulary
from onmt_clip4cap.training.shards import Corpus


@dataclass(frozen=True)
class CaptionBatch:
    """Videos, longest first, each followed by one or more of its captions. Nothing is padded."""

    features: Tensor  # (n_frames, dim)
    input_ids: Tensor  # (n_tokens,): the start token, then the caption
    target_ids: Tensor  # (n_tokens,): the caption, then the end token
    frames_per_video: Tensor  # these three are on the CPU
    tokens_per_video: Tensor
    tokens_per_caption: Tensor
    videos: np.ndarray  # their numbers in the corpus

    def with_captions(
        self, target_ids: Sequence[Sequence[list[int]]], start_id: int
    ) -> "CaptionBatch":
        """Give each video other captions."""
        captions, device = list(chain.from_iterable(target_ids)), self.features.device
        return replace(
            self,
            input_ids=torch.tensor([x for ids in captions for x in [start_id, *ids[:-1]]]).to(
                device
            ),
            target_ids=torch.tensor([x for ids in captions for x in ids]).to(device),
            tokens_per_video=torch.tensor([sum(map(len, of_video)) for of_video in target_ids]),
            tokens_per_caption=torch.tensor([len(ids) for ids in captions]),
        )


class Examples:
    """A corpus as flat arrays, from which any captions can be gathered into a batch."""

    def __init__(
        self,
        corpus: Corpus,
        vocabulary: Vocabulary,
        model_opt: Namespace,
        device: torch.device,
    ):
        videos = [thinned(video, model_opt.max_frames) for video in corpus.features]
        self.video_of_caption = corpus.video_of_caption
        self.frames_per_video = np.array([len(video) for video in videos])
        self._features = torch.from_numpy(np.concatenate(videos))
        if device.type == "cuda" and self._features.nbytes < torch.cuda.mem_get_info(device)[0] / 4:
            self._features = self._features.to(device)
        self._first_frames = _starts(self.frames_per_video)

        max_tokens = model_opt.token_positions - 1 if is_clip4cap(model_opt) else None
        start, end = [vocabulary.start_id], [vocabulary.end_id]
        captions = [start + ids[:max_tokens] + end for ids in vocabulary.encode(corpus.captions)]
        self.tokens_per_caption = np.array([len(ids) - 1 for ids in captions])  # to predict
        self._token_ids = np.fromiter(chain.from_iterable(captions), np.int64)
        self._first_tokens = _starts(self.tokens_per_caption + 1)
        self.device = device

    def __len__(self) -> int:
        return len(self.video_of_caption)

    def video_features(self) -> Sequence[Tensor]:
        return self._features.split(self.frames_per_video.tolist())

    def token_counts(self, vocab_size: int) -> Tensor:
        return torch.from_numpy(np.bincount(self._token_ids, minlength=vocab_size))

    def tokens_used(self, limit: int) -> np.ndarray:
        """Return the ids below ``limit`` that occur in any caption."""
        return np.flatnonzero(np.bincount(self._token_ids)[:limit])

    def some_frames(self, limit: int = 20_000) -> Tensor:
        """Return frames from all over the corpus, on the CPU."""
        return self._features[thin_evenly(len(self._features), limit)].cpu()

    def batch(self, captions: np.ndarray, captions_per_video: int = 1) -> CaptionBatch:
        """Gather captions by number. Neighbours from one video share a copy of its frames."""
        n_frames = self.frames_per_video[self.video_of_caption[captions]]
        captions = captions[np.argsort(-n_frames, kind="stable")]
        firsts = np.flatnonzero(starts_group(self.video_of_caption[captions], captions_per_video))
        videos = self.video_of_caption[captions[firsts]]
        n_frames, n_tokens = self.frames_per_video[videos], self.tokens_per_caption[captions]
        frames = torch.from_numpy(_ranges(self._first_frames[videos], n_frames))
        tokens = _ranges(self._first_tokens[captions], n_tokens)
        return CaptionBatch(
            self._features.index_select(0, frames.to(self._features.device)).to(self.device),
            torch.from_numpy(self._token_ids[tokens]).to(self.device),
            torch.from_numpy(self._token_ids[tokens + 1]).to(self.device),
            torch.from_numpy(n_frames),
            torch.from_numpy(np.add.reduceat(n_tokens, firsts)),
            torch.from_numpy(n_tokens),
            videos,
        )


@dataclass(frozen=True)
class BatchPlan:
    """The order of training: a fresh shuffle each epoch, fixed by the seed alone.

    A batch here is the whole job's, so every process makes the same plan and takes its share.
    """

    examples: Examples
    batch_size: int  # of the whole job
    counts_tokens: bool = False
    captions_per_video: int = 1
    sorts_by_frames: bool = False  # saves padding, for models that compute on it
    corpus_sizes: Sequence[int] = ()
    corpus_weights: Sequence[int] = ()
    n_processes: int = 1
    seed: int = 0

    def __iter__(self) -> Iterator[np.ndarray]:
        return chain.from_iterable(self.epoch(number) for number in count())

    def steps_per_epoch(self, batches_a_step: int) -> int:
        return math.ceil(len(self.epoch(0)) / batches_a_step)

    def epoch(self, number: int) -> list[np.ndarray]:
        """Return the caption numbers in each batch of one epoch."""
        rng = np.random.default_rng([self.seed, number])
        captions = self._group_by_video(self._draw(rng), rng)
        if not self.sorts_by_frames:
            return self._cut(captions)
        n_frames = self.examples.frames_per_video[self.examples.video_of_caption[captions]]
        batches = self._cut(captions[np.argsort(n_frames, kind="stable")])
        return [batches[i] for i in rng.permutation(len(batches))]

    def _draw(self, rng: np.random.Generator) -> np.ndarray:
        """Shuffle every caption, or for several corpora as many in the ratio of their weights."""
        if len(self.corpus_sizes) < 2:
            return rng.permutation(len(self.examples))
        sizes, weights = np.array(self.corpus_sizes), np.array(self.corpus_weights)
        shares = np.round(sizes.sum() * weights / weights.sum()).astype(int)
        parts = zip(_starts(sizes), sizes, shares, strict=True)
        drawn = [first + np.resize(rng.permutation(size), share) for first, size, share in parts]
        return rng.permutation(np.concatenate(drawn))

    def _group_by_video(self, captions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Shuffle small groups of one video's captions, instead of single captions."""
        videos = self.examples.video_of_caption
        captions = captions[np.argsort(videos[captions], kind="stable")]
        groups = starts_group(videos[captions], self.captions_per_video).cumsum() - 1
        return captions[np.argsort(rng.permutation(groups[-1] + 1)[groups], kind="stable")]

    def _cut(self, captions: np.ndarray) -> list[np.ndarray]:
        sizes = self.examples.tokens_per_caption[captions]
        ends = np.cumsum(sizes if self.counts_tokens else np.ones_like(sizes))
        cuts = [0]
        while cuts[-1] < len(captions):
            room = self.batch_size + (ends[cuts[-1] - 1] if cuts[-1] else 0)
            cuts.append(max(int(np.searchsorted(ends, room, "right")), cuts[-1] + self.n_processes))
        # Every process needs a caption, so a tail that is too short joins the batch before.
        return np.split(captions, [x for x in cuts[1:] if x <= len(captions) - self.n_processes])


def starts_group(videos: np.ndarray, group_size: int) -> np.ndarray:
    """Mark where to cut runs of one video into groups of at most ``group_size``."""
    places = np.arange(len(videos))
    run_starts = np.maximum.accumulate(np.where(np.diff(videos, prepend=-1), places, 0))
    return (places - run_starts) % group_size == 0


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenate ``range(start, start + length)`` for each pair."""
    return np.repeat(starts - _starts(lengths), lengths) + np.arange(lengths.sum())
