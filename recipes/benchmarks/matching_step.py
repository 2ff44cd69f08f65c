"""Time our matching step beside a plain float32 open_clip step, and compare their losses.

Both start from OpenAI's ViT-B/32, leave the same embeddings frozen, and take turns on the same
frames and captions. A step is the forward and backward passes, clipping and the AdamW update.

In float32 the losses must agree at every step, and in 16 bits at the first. Many of OpenAI's
weights lie exactly between two bfloat16 values, so the first tiny update moves their rounded copies
much further than the weights themselves.
"""

import argparse
import copy
import sys
import time
from collections.abc import Sequence
from statistics import median

import numpy as np
import open_clip
import torch
from torch.nn.functional import normalize

from onmt_clip4cap.extractors.backbones import load_backbone
from onmt_clip4cap.extractors.decoding import Decoder
from onmt_clip4cap.extractors.encoder import device_and_dtype
from onmt_clip4cap.extractors.settings import DEFAULT_BACKBONE, PRECISIONS, Hardware, Sampling
from onmt_clip4cap.extractors.vtm import updates
from onmt_clip4cap.extractors.vtm.batches import Batch
from onmt_clip4cap.extractors.vtm.captioned import CaptionedVideo, read_captioned_videos
from onmt_clip4cap.extractors.vtm.matcher import Matcher
from onmt_clip4cap.extractors.vtm.settings import Recipe, Resources

LOSS_TOLERANCE = 0.03


class PlainUpdater:
    """The step as open_clip's own parts give it."""

    def __init__(self, matcher: Matcher) -> None:
        self.clip, self.device = copy.deepcopy(matcher.clip), matcher.device
        self.optimizer = torch.optim.AdamW(
            self.clip.parameters(),
            Recipe.learning_rate,
            updates.BETAS,
            updates.EPSILON,
            updates.WEIGHT_DECAY,
        )

    def update(self, batch: Batch) -> float:
        mean, std = torch.tensor([open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD])
        pixels = ((batch.frames / 255 - mean) / std).permute(0, 3, 1, 2).to(self.device)
        frames = self.clip.encode_image(pixels, normalize=True)
        videos = normalize(frames.unflatten(0, (-1, Recipe.frames)).mean(dim=1), dim=-1)
        captions = self.clip.encode_text(batch.tokens.to(self.device), normalize=True)
        # open_clip averages the two directions, and the paper adds them.
        loss = 2 * open_clip.ClipLoss()(videos, captions, self.clip.logit_scale.exp())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.clip.parameters(), updates.MAX_GRADIENT_NORM)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()


def make_batch(videos: Sequence[CaptionedVideo], matcher: Matcher) -> Batch:
    decoder = Decoder(Sampling(max_frames=Recipe.frames), matcher.backbone.framing)
    frames = np.stack([list(decoder.frames(video.path)) for video in videos])
    return Batch(
        torch.from_numpy(frames).flatten(end_dim=1),
        torch.full((len(videos),), Recipe.frames),
        matcher.tokenize([video.captions[0] for video in videos]),
        torch.arange(len(videos)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", help="a folder of videos of at least 3 seconds")
    parser.add_argument("captions", help="their annotation file")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--micro-batch", type=int, default=Resources.micro_batch)
    parser.add_argument("--steps", type=int, default=2, help="to time, after one to warm up")
    parser.add_argument("--device", default=Hardware.device)
    parser.add_argument("--precision", choices=PRECISIONS, default=Hardware.precision)
    args = parser.parse_args()

    device, dtype = device_and_dtype(Hardware(args.device, args.precision))
    matcher = Matcher(load_backbone(DEFAULT_BACKBONE), device, dtype, args.micro_batch)
    matcher.freeze(Recipe.frozen_blocks)
    videos = read_captioned_videos([args.videos], args.captions, allow_missing=True)
    batch = make_batch(videos[: args.batch_size], matcher)
    plain, ours = PlainUpdater(matcher), updates.Updater(matcher)
    print(
        f"{device}, {torch.get_num_threads()} threads, {len(batch.videos)} pairs, ours in {dtype}"
    )

    ratios, gaps = [], []
    for step in range(1 + args.steps):
        start = time.perf_counter()
        our_loss = ours.update(batch, Recipe.learning_rate)
        middle = time.perf_counter()
        plain_loss = plain.update(batch)
        our_seconds, plain_seconds = middle - start, time.perf_counter() - middle
        ratios.append(plain_seconds / our_seconds)
        gaps.append(abs(our_loss / plain_loss - 1))
        print(
            f"Step {step}: ours {our_seconds:.1f} s, loss {our_loss:.4f}; "
            f"plain {plain_seconds:.1f} s, loss {plain_loss:.4f}"
        )
    gap = max(gaps) if dtype == torch.float32 else gaps[0]
    print(f"{median(ratios[1:]):.2f}x; the compared losses differ by {gap:.2%}")
    if gap > LOSS_TOLERANCE:
        sys.exit("The losses do not agree")


if __name__ == "__main__":
    main()
