"""Mean pooling and the symmetric matching loss: equations 1 to 4 of the paper."""

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize


def mean_pool(frames: Tensor, n_frames: Tensor) -> Tensor:
    """Average each video's frames into one vector of length 1.

    As in CLIP4Clip, each frame is first scaled to length 1 too.

    Args:
        frames: ``(all frames, dim)`` features, one video after another.
        n_frames: ``(n_videos,)``, how many belong to each.
    """
    videos = normalize(frames, dim=-1).split(n_frames.tolist())
    return normalize(torch.stack([video.mean(dim=0) for video in videos]), dim=-1)


def matching_loss(videos: Tensor, captions: Tensor, scale: Tensor, video_ids: Tensor) -> Tensor:
    """Return the loss of a batch in which the i-th caption describes the i-th video.

    Args:
        videos: ``(batch, dim)`` vectors of length 1.
        captions: the same.
        scale: CLIP's learned factor on the cosine, which the paper's equations leave out.
        video_ids: ``(batch,)``, equal for pairs that come from one video.
    """
    similarity = scale * videos @ captions.T  # equation 1
    # Another caption of the same video is not a wrong answer, so it is not offered as one.
    is_same_video = (video_ids[:, None] == video_ids).fill_diagonal_(False)
    similarity = similarity.masked_fill(is_same_video, -torch.inf)
    match = torch.arange(len(similarity), device=similarity.device)
    video_to_text = cross_entropy(similarity, match)  # equation 2
    text_to_video = cross_entropy(similarity.T, match)  # equation 3
    return video_to_text + text_to_video  # equation 4


def gather_batch(share: Tensor) -> Tensor:
    """Join every process's ``(share, dim)`` vectors, so that all of them serve as negatives."""
    if not dist.is_initialized():
        return share
    n_processes = dist.get_world_size()
    shares = [torch.empty_like(share) for _ in range(n_processes)]
    dist.all_gather(shares, share.detach())
    shares[dist.get_rank()] = share
    # Each process finds its own share's part of the whole gradient. The parts must be added,
    # and DistributedDataParallel will average them.
    share.register_hook(lambda gradient: gradient * n_processes)
    return torch.cat(shares)
