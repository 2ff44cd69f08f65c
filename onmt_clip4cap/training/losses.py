"""A batch's loss, equation 5 of the paper.

Each loss holds its whole model, generator included, as DistributedDataParallel needs.
"""

from argparse import Namespace
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from onmt.models import NMTModel
from onmt.utils import Statistics
from onmt.utils.loss import build_loss_compute
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from onmt_clip4cap.model.building import is_clip4cap
from onmt_clip4cap.model.decoder import History, Memory
from onmt_clip4cap.model.packing import Packing
from onmt_clip4cap.training.batches import CaptionBatch


class CrossEntropy(torch.autograd.Function):
    """Each token's cross-entropy, with the gradient that label smoothing would give it.

    The logits are the largest tensor of a step. This keeps one copy of them, at their own
    precision, where torch's loss makes several in float32.
    """

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, targets: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        """Take ``(n_tokens, vocab_size)`` logits; return losses, and which tokens were right."""
        # float16 cannot hold small probabilities; bfloat16 has float32's range.
        probabilities = (logits.float() if logits.dtype == torch.float16 else logits).softmax(dim=1)
        of_target = probabilities.gather(1, targets[:, None])[:, 0]
        is_correct = of_target == probabilities.amax(dim=1)
        ctx.save_for_backward(probabilities, targets)
        ctx.smoothing = smoothing
        ctx.mark_non_differentiable(is_correct)
        return -of_target.float().clamp(min=1e-37).log(), is_correct

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: None) -> tuple[Tensor, None, None]:
        probabilities, targets = ctx.saved_tensors
        # The gradient is the predicted distribution minus the smoothed true one.
        gradient = probabilities.sub_(ctx.smoothing / probabilities.shape[1])
        gradient[torch.arange(len(targets), device=targets.device), targets] -= 1 - ctx.smoothing
        return gradient.mul_(scale[:, None].to(gradient.dtype)), None, None


class Loss(nn.Module):
    """Turns a batch into its summed loss, and the number of tokens predicted correctly."""

    model: NMTModel

    def statistics(self) -> Statistics:
        """Return an empty tally of those two, for progress reports."""
        return Statistics()

    def count(self, tokens_per_caption: np.ndarray) -> int:
        """Return how many terms the loss of these captions has."""
        return int(tokens_per_caption.sum())


class Clip4CapLoss(Loss):
    """Encodes each video of a batch once for all its captions, and computes on no padding."""

    def __init__(self, model: NMTModel, label_smoothing: float, temperature: float = 1.0):
        super().__init__()
        self.model = model
        self.label_smoothing, self.temperature = label_smoothing, temperature

    def forward(self, batch: CaptionBatch) -> tuple[Tensor, Tensor]:
        losses, is_correct = self._token_losses(batch, self._remember(batch))
        return losses.sum(), is_correct.sum()

    def _remember(self, batch: CaptionBatch) -> Memory:
        n_frames = batch.frames_per_video
        by_video = Packing(n_frames, batch.features.device, int(n_frames.max()), rounds=True)
        features = by_video.with_spares(batch.features)
        frames = self.model.encoder.encode(features, by_video)
        return self.model.decoder.remember(frames, by_video, features)

    def states(self, batch: CaptionBatch) -> Tensor:
        """Return the decoder's ``(n_tokens, width)`` output before each of the batch's targets."""
        return self._decode(batch, self._remember(batch))[0][: len(batch.target_ids)]

    def _decode(self, batch: CaptionBatch, memory: Memory) -> tuple[Tensor, Tensor]:
        """Return the states and their targets, with the spare rows that round their number."""
        device = batch.features.device
        by_caption = Packing(batch.tokens_per_caption, device, shares_rows=True, rounds=True)
        by_video = Packing(batch.tokens_per_video, device, rounds=True)
        input_ids, target_ids = map(by_caption.with_spares, (batch.input_ids, batch.target_ids))
        states, _ = self.model.decoder.decode(input_ids, by_caption, by_video, memory, History())
        return states, target_ids

    def _token_losses(self, batch: CaptionBatch, memory: Memory) -> tuple[Tensor, Tensor]:
        states, target_ids = self._decode(batch, memory)
        losses, is_correct = CrossEntropy.apply(
            self._logits(states), target_ids, self.label_smoothing
        )
        return losses[: len(batch.target_ids)], is_correct[: len(batch.target_ids)]

    def _logits(self, states: Tensor) -> Tensor:
        logits = self.model.generator.logits(states)
        return logits / self.temperature if self.training and self.temperature != 1 else logits


class StockLoss(Loss):
    """OpenNMT-py's own forward pass and loss, on batches with one caption a video."""

    def __init__(self, model: NMTModel, fields: dict[str, Any], opt: Namespace):
        super().__init__()
        self.model = model
        field = fields["tgt"].base_field
        opt = Namespace(**vars(opt) | {"gpu_ranks": []})  # the caller chooses the device
        self.train_loss = build_loss_compute(model, field, opt)
        self.valid_loss = build_loss_compute(model, field, opt, train=False)

    def forward(self, batch: CaptionBatch) -> tuple[Tensor, Tensor]:
        device = batch.features.device
        compute = self.train_loss if self.training else self.valid_loss
        src = Packing(batch.frames_per_video, device).unpack(batch.features)
        captions = batch.target_ids.split(batch.tokens_per_caption.tolist())
        targets = pad_sequence(captions, batch_first=True, padding_value=compute.padding_idx)
        tgt = torch.cat([batch.input_ids[:1].expand(len(targets), 1), targets], dim=1)
        # OpenNMT-py is time-first, with an axis for extra features.
        src, tgt = (x.transpose(0, 1).unsqueeze(2).contiguous() for x in (src, tgt))
        outputs, attns = self.model(src, tgt, batch.frames_per_video.to(device))
        loss, statistics = compute(SimpleNamespace(tgt=tgt), outputs, attns)
        return loss, torch.tensor(statistics.n_correct, device=device)


def build_loss(model: NMTModel, fields: dict[str, Any], opt: Namespace) -> Loss:
    if is_clip4cap(opt):
        return Clip4CapLoss(model, opt.label_smoothing, vars(opt).get("loss_temperature", 1))
    return StockLoss(model, fields, opt)
