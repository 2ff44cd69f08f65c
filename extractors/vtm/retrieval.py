"""Recall at K, median rank and mean rank, from text to video and from video to text."""

import torch
from torch import Tensor

RECALL_RANKS = (1, 5, 10)
QUERIES_AT_ONCE = 256

Retrieval = dict[str, dict[str, float]]


def score_retrieval(captions: Tensor, videos: Tensor, video_of_caption: Tensor) -> Retrieval:
    """Rank all videos for each caption, and all videos' captions for each video.

    As in CLIP4Clip, a video's captions count as one candidate, with the score of the best.

    Args:
        captions: ``(n_captions, dim)`` vectors of length 1.
        videos: ``(n_videos, dim)``, the same.
        video_of_caption: ``(n_captions,)`` indices into ``videos``.
    """
    text_to_video = [
        _ranks(captions[queries] @ videos.T, video_of_caption[queries])
        for queries in _in_parts(captions)
    ]
    video_to_text = [
        _ranks(_best_of_each_video(videos[queries] @ captions.T, video_of_caption), queries)
        for queries in _in_parts(videos)
    ]
    return {
        "text_to_video": _summarise(torch.cat(text_to_video)),
        "video_to_text": _summarise(torch.cat(video_to_text)),
    }


def _in_parts(queries: Tensor) -> tuple[Tensor, ...]:
    return torch.arange(len(queries), device=queries.device).split(QUERIES_AT_ONCE)


def _best_of_each_video(scores: Tensor, video_of_caption: Tensor) -> Tensor:
    best = scores.new_full((len(scores), int(video_of_caption.max()) + 1), -torch.inf)
    return best.scatter_reduce(1, video_of_caption.expand_as(scores), scores, "amax")


def _ranks(scores: Tensor, matches: Tensor) -> Tensor:
    """A tie counts against the match, so a model that scores everything alike ranks it last."""
    return scores.shape[1] - (scores < scores.gather(1, matches[:, None])).sum(dim=1)


def _summarise(ranks: Tensor) -> dict[str, float]:
    ranks = ranks.cpu().double()
    recalls = {f"R@{k}": 100 * int((ranks <= k).sum()) / len(ranks) for k in RECALL_RANKS}
    return {**recalls, "MdR": ranks.quantile(0.5).item(), "MnR": ranks.mean().item()}
