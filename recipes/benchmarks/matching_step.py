"""Time our matching step beside a plain float32 open_clip step, and compare their losses.

Both start from OpenAI's ViT-B/32, leave the same embeddings frozen, and take turns on the same
frames and captions. A step is the forward and backward passes, clipping and the AdamW update.

In float32 the losses must agree at every step, and in 16 bits at the first. Many of OpenAI's
weights lie exactly between two bfloat16 values, so the first tiny update moves their rounded copies
much further than the weights themselves.
"""

import argparse
import copy

import numpy as np
import open_clip
import torch
from timing import Row, print_rows, timed
from torch.nn.functional import normalize

from onmt_clip4cap.compute.devices import choose_device, choose_dtype
from onmt_clip4cap.extractors.backbones.loading import load_backbone
from onmt_clip4cap.extractors.backbones.presets import open_clip_architecture
from onmt_clip4cap.extractors.settings import DEFAULT_BACKBONE, PRECISIONS, Hardware, Sampling
from onmt_clip4cap.extractors.video.frames import FrameReader
from onmt_clip4cap.extractors.vtm import updates
from onmt_clip4cap.extractors.vtm.batches import PairBatch
from onmt_clip4cap.extractors.vtm.captioned import read_captioned_videos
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
            1e-6,
            updates.WEIGHT_DECAY,
        )

    def update(self, batch: PairBatch) -> float:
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


def make_batch(args: argparse.Namespace, matcher: Matcher) -> PairBatch:
    n_pairs, size = args.batch_size, matcher.backbone.framing.size
    if args.videos:
        videos = read_captioned_videos([args.videos], args.captions, allow_missing=True)[:n_pairs]
        reader = FrameReader(Sampling(max_frames=Recipe.frames), matcher.backbone.framing)
        frames = np.stack([list(reader.frames(video.path)) for video in videos])
        captions = [video.captions[0] for video in videos]
    else:
        shape = (n_pairs, Recipe.frames, size, size, 3)
        frames = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        captions = [f"a man is talking about video number {n} in a room" for n in range(n_pairs)]
    return PairBatch(
        torch.from_numpy(frames).flatten(end_dim=1),
        torch.full((len(frames),), Recipe.frames),
        matcher.tokenize(captions),
        torch.arange(len(frames)),
    )


def time_steps(args: argparse.Namespace) -> Row:
    device = choose_device(args.device)
    dtype = choose_dtype(args.precision, device)
    torch.manual_seed(0)
    architecture = open_clip_architecture(DEFAULT_BACKBONE)
    state = open_clip.create_model(architecture).state_dict() if args.random_weights else None
    matcher = Matcher(load_backbone(DEFAULT_BACKBONE, state), device, dtype, args.micro_batch)
    matcher.freeze(Recipe.frozen_blocks)
    batch = make_batch(args, matcher)
    plain, ours = PlainUpdater(matcher), updates.MatcherUpdater(matcher)
    steps = [
        timed(lambda: plain.update(batch)) + timed(lambda: ours.update(batch, Recipe.learning_rate))
        for _ in range(1 + args.steps)
    ]
    plain_seconds, plain_losses, our_seconds, our_losses = np.array(steps).T
    gaps = abs(our_losses / plain_losses - 1)
    gap = gaps.max() if dtype == torch.float32 else gaps[0]
    return Row(
        f"vtm train, a step of {len(batch.videos)} pairs",
        float(np.median(plain_seconds[1:])),
        float(np.median(our_seconds[1:])),
        f"{str(dtype).removeprefix('torch.')}; the losses differ by {gap:.2%}",
        gap <= LOSS_TOLERANCE,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="?", help="a folder of videos of at least 3 seconds")
    parser.add_argument("captions", nargs="?", help="their annotation file; without both, noise")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--micro-batch", type=int, default=Resources.micro_batch)
    parser.add_argument("--steps", type=int, default=2, help="to time, after one to warm up")
    parser.add_argument("--device", default=Hardware.device)
    parser.add_argument("--precision", choices=PRECISIONS, default=Hardware.precision)
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    args = parser.parse_args()
    if args.videos and not args.captions:
        parser.error("the videos need their captions")
    print_rows([time_steps(args)])


if __name__ == "__main__":
    main()
