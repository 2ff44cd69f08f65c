"""Measuring how well a CLIP matches videos and captions."""

from collections.abc import Sequence

import torch
from torch import Tensor
from tqdm import tqdm

from onmt_clip4cap.compute.devices import choose_dtype
from onmt_clip4cap.extractors.backbones.tuned import load_weights
from onmt_clip4cap.extractors.encoder import VideoEncoder
from onmt_clip4cap.extractors.settings import DEFAULT_HARDWARE, Hardware, Sampling
from onmt_clip4cap.extractors.video.workers import VideoError, refuse_undecodable
from onmt_clip4cap.extractors.vtm.captioned import CaptionedVideo
from onmt_clip4cap.extractors.vtm.frame_cache import FrameCache
from onmt_clip4cap.extractors.vtm.loss import mean_pool
from onmt_clip4cap.extractors.vtm.matcher import Matcher
from onmt_clip4cap.extractors.vtm.retrieval import Retrieval, score_retrieval
from onmt_clip4cap.extractors.vtm.settings import RETRIEVAL_SAMPLING
from onmt_clip4cap.storage import PathLike

VIDEOS_AT_ONCE = 32


def evaluate(
    videos: Sequence[CaptionedVideo],
    backbone: str | None = None,
    vtm: PathLike | None = None,
    sampling: Sampling = RETRIEVAL_SAMPLING,
    hardware: Hardware = DEFAULT_HARDWARE,
    allow_tuned_videos: bool = False,
) -> Retrieval:
    """Return R@1, R@5, R@10 (in percent), MdR and MnR, for each direction of retrieval.

    Args:
        videos: from :func:`read_captioned_videos`.
        backbone: an open_clip model's name; by default OpenAI's ViT-B/32.
        vtm: a file of tuned weights, in place of ``backbone``.
        sampling: which frames stand for a video.
        hardware: the device, the precision and the number of decoders.
        allow_tuned_videos: score even videos that the weights were, or may have been, tuned on.
    """
    clip, weights = load_weights(backbone, vtm)
    if not allow_tuned_videos:
        weights.refuse_tuned_videos((video.id for video in videos), "--allow-tuned-videos")
    encoder = VideoEncoder((clip, weights), sampling=sampling, hardware=hardware)
    matcher = Matcher(clip, encoder.device, choose_dtype(hardware.precision, encoder.device))
    outcomes = encoder.encode_videos(video.path for video in videos)
    vectors, errors = [], []
    for _, outcome in tqdm(outcomes, total=len(videos), unit="video", disable=None):
        if isinstance(outcome, VideoError):
            errors.append(outcome)
        else:
            vectors.append(mean_pool(torch.from_numpy(outcome), torch.tensor([len(outcome)])))
    refuse_undecodable(errors)
    return _score(matcher, videos, torch.cat(vectors))


@torch.no_grad()
def validate(matcher: Matcher, videos: Sequence[CaptionedVideo], cache: FrameCache) -> Retrieval:
    """Do what :func:`evaluate` does during training, from frames that are already decoded."""
    vectors = []
    for indices in torch.arange(len(videos)).split(VIDEOS_AT_ONCE):
        frames = [torch.tensor(cache[index]) for index in indices.tolist()]
        n_frames = torch.tensor([len(of_video) for of_video in frames])
        vectors.append(matcher.embed_videos(torch.cat(frames), n_frames))
    return _score(matcher, videos, torch.cat(vectors))


def _score(matcher: Matcher, videos: Sequence[CaptionedVideo], vectors: Tensor) -> Retrieval:
    captions = matcher.embed_captions([caption for video in videos for caption in video.captions])
    n_captions = torch.tensor([len(video.captions) for video in videos], device=matcher.device)
    return score_retrieval(
        captions, vectors.to(matcher.device), torch.repeat_interleave(n_captions)
    )
