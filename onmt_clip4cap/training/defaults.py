"""The defaults that suit the clip4cap model, its data, and the way in which its run starts."""

import math
from typing import Any

from torch import Tensor
from torch.nn.functional import layer_norm

from onmt_clip4cap.storage.runs import Start
from onmt_clip4cap.training.options import Options
from onmt_clip4cap.training.origin import Origin

MODEL = {"enc_layers": 1, "dec_layers": 3, "rnn_size": 768, "max_frames": 20}
POSITIONS = 512
HEAD_WIDTH = 64
TRAINING: dict[str, Any] = {
    "model_dtype": "auto",
    "optim": "adamw",
    "adam_beta2": 0.98,
    "decay_method": "linear",
    "max_grad_norm": 1.0,
    "normalization": "tokens",
    "batch_size": 128,
    "valid_batch_size": 256,
    "captions_per_video": 2,
    "dropout": [0.1],
    "label_smoothing": 0.1,
}
SELF_CRITICAL = {"batch_size": 320, "captions_per_video": 5}
RATE_AT_WIDTH_256, PRETRAINED_RATE = 1e-3, 1e-4
EPOCHS, MIN_STEPS, MIN_STEPS_BETWEEN_VALIDATIONS = 4, 300, 100
SCST_EPOCHS, AFTER_SCST_TEMPERATURE = 40, 1.4
GENTLE_SHARE_OF_RATE, CAPTIONS_FOR_FULL_RATE = 0.1, 1000
FINE_TUNING_BATCH, FINE_TUNING_EPOCHS, MIN_FINE_TUNING_STEPS = 32, 8, 24
WARMUP_SHARE = 0.1
FEATURE_NOISE_TO_SIGNAL = 2


def layers(width: int, longest_caption: int) -> dict[str, int]:
    return {
        "transformer_ff": 4 * width,
        "heads": max(width // HEAD_WIDTH, 1),
        "frame_positions": POSITIONS,
        "token_positions": max(POSITIONS, longest_caption + 1),
    }


def fine_tuning(origin: Origin, n_captions: int) -> dict[str, Any]:
    """Self-critical training leaves a model surer of its words than people's captions bear out.

    Plain cross-entropy would spend its steps on undoing that, and with it the gain in CIDEr.
    """
    old = origin.options
    return {
        "batch_size": min(max(n_captions // 128, FINE_TUNING_BATCH), TRAINING["batch_size"]),
        "loss_temperature": AFTER_SCST_TEMPERATURE
        if old.get("scst")
        else old.get("loss_temperature", 1.0),
    }


def learning_rate(options: Options, origin: Origin, n_captions: int) -> float:
    if origin.pretrained:
        return PRETRAINED_RATE
    rate = RATE_AT_WIDTH_256 * 256 / max(options["rnn_size"], 256)
    if options["scst"]:
        return rate * GENTLE_SHARE_OF_RATE
    if (
        origin.start is Start.FROM_WEIGHTS
    ):  # few captions cannot make up for what a high rate undoes
        return rate * min(max(n_captions / CAPTIONS_FOR_FULL_RATE, GENTLE_SHARE_OF_RATE), 1)
    return rate


def length(options: Options, origin: Origin, steps_per_epoch: int) -> dict[str, int]:
    """Fit the run's length and its validations to the amount of data."""
    if origin.start is Start.FROM_WEIGHTS and not options["scst"]:
        most = min(max(FINE_TUNING_EPOCHS * steps_per_epoch, MIN_FINE_TUNING_STEPS), MIN_STEPS)
        n_steps = max(EPOCHS * steps_per_epoch, most)
        return {"train_steps": n_steps, "valid_steps": max(steps_per_epoch, n_steps // 4)}
    return {
        "train_steps": max(
            (SCST_EPOCHS if options["scst"] else EPOCHS) * steps_per_epoch, MIN_STEPS
        ),
        "valid_steps": max(steps_per_epoch, MIN_STEPS_BETWEEN_VALIDATIONS),
    }


def schedule(options: Options) -> dict[str, int]:
    return {
        "save_checkpoint_steps": options["valid_steps"],
        "warmup_steps": math.ceil(WARMUP_SHARE * options["train_steps"]),
    }


def feature_dropout(frames: Tensor) -> float:
    """Fit the dropout on the input to how much ``(n_frames, dim)`` features differ.

    Normalised features have a mean square of 1, so a rate p adds noise of variance p / (1 - p).
    Most of that square is a mean that all frames share: a fixed rate would drown the differences
    between videos that look alike.
    """
    signal = layer_norm(frames, frames.shape[1:], eps=1e-12).var(dim=0, correction=0).mean()
    noise = FEATURE_NOISE_TO_SIGNAL * signal.item()
    return round(noise / (1 + noise), 1)
