"""Settling ``onmt_train``'s options: what the user gave wins, and the rest suits the model."""

import logging
import math
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from onmt import opts
from onmt.utils.parse import ArgumentParser
from torch import Tensor
from torch.nn.functional import layer_norm

from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.metrics.names import METRIC_KEYS
from onmt_clip4cap.model.building import is_clip4cap
from onmt_clip4cap.training.checkpoints import Checkpoint
from onmt_clip4cap.unset_options import unset_options

logger = logging.getLogger(__name__)

MODEL_DEFAULTS = {
    "enc_layers": 1,
    "dec_layers": 3,
    "rnn_size": 768,
    "max_frames": 20,
    "frame_positions": 512,
    "token_positions": 512,
}
TRAINING_DEFAULTS = {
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
SCST_DEFAULTS = {"batch_size": 320, "captions_per_video": 5}
HEAD_WIDTH = 64
EPOCHS, MIN_STEPS, MIN_STEPS_BETWEEN_VALIDATIONS = 4, 300, 100
WARMUP_SHARE = 0.1
FEATURE_NOISE_TO_SIGNAL = 2
RATE_AT_WIDTH_256, PRETRAINED_RATE = 1e-3, 1e-4
SCST_EPOCHS, SCST_SHARE_OF_RATE = 40, 0.1

OPTIMIZER_OPTIONS = [
    "optim",
    "learning_rate",
    "adam_beta1",
    "adam_beta2",
    "adagrad_accumulator_init",
    "weight_decay",
    "max_grad_norm",
    "decay_method",
    "warmup_steps",
    "learning_rate_decay",
    "start_decay_steps",
    "decay_steps",
]
RUN_OPTIONS = [
    "scst",
    "seed",
    "batch_size",
    "batch_type",
    "captions_per_video",
    "accum_count",
    "accum_steps",
    "normalization",
    "label_smoothing",
    "train_steps",
    "valid_steps",
    "valid_batch_size",
    "save_checkpoint_steps",
    "valid_refs",
    "early_stopping",
    "early_stopping_criteria",
    "average_decay",
    "average_every",
]
ADJUSTABLE_MODEL_OPTIONS = [
    "dropout",
    "attention_dropout",
    "feature_dropout",
    "dropout_steps",
    "model_dtype",
]
TEXT_ONLY_OPTIONS = ["copy_attn", "lambda_align", "src_noise", "truncated_decoder"]
STOCK_LAYER_OPTIONS = [
    "position_encoding",
    "max_relative_positions",
    "self_attn_type",
    "generator_function",
    "coverage_attn",
    "lambda_coverage",
    "pre_word_vecs_enc",
    "pre_word_vecs_dec",
    "fix_word_vecs_enc",
    "fix_word_vecs_dec",
    "param_init",
    "param_init_glorot",
    "word_vec_size",
    "src_word_vec_size",
    "tgt_word_vec_size",
]


class Settings:
    """Parsed options, and which of them are still open to a better default."""

    def __init__(self, opt: Namespace):
        self.opt = opt
        unset = unset_options(opt)
        vars(opt).pop("unset", None)  # it does not belong in checkpoints
        self._given = vars(opt).keys() - unset
        self._settled = set(self._given)

    def default(self, **values: Any) -> None:
        """Set the options that neither the user nor an earlier call has set."""
        vars(self.opt).update({name: x for name, x in values.items() if name not in self._settled})
        self._settled |= values.keys()

    def require(self, values: Mapping[str, Any], source: str) -> None:
        """Set options that a file dictates, and refuse a different wish."""
        for name, value in values.items():
            if name in self._settled and getattr(self.opt, name) != value:
                raise InputError(f"-{name} is {getattr(self.opt, name)}, but {source} has {value}")
        self.default(**values)

    def inherit(self, checkpoint: Checkpoint) -> None:
        """Take a checkpoint's model, and unless ``-reset_optim`` says otherwise, its run."""
        opt, old = self.opt, vars(ArgumentParser.ckpt_model_opts(checkpoint["opt"]))
        if checkpoint.get("optim") is None or (opt.scst and not old.get("scst")):
            opt.reset_optim = "all"
        fixed = {*vars(ArgumentParser.defaults(opts.model_opts)), *MODEL_DEFAULTS, "vocab_size"}
        fixed -= {"unset", *ADJUSTABLE_MODEL_OPTIONS}
        if opt.reset_optim in ("none", "states"):
            fixed |= set(OPTIMIZER_OPTIONS)
        kept = {name: old[name] for name in fixed & old.keys()}
        if ignored := sorted(x for x in kept.keys() & self._given if getattr(opt, x) != kept[x]):
            logger.warning("Using the checkpoint's %s (see -reset_optim)", listed(ignored))
        vars(opt).update(kept)
        self._settled |= kept.keys()
        inherited = ADJUSTABLE_MODEL_OPTIONS + (RUN_OPTIONS if opt.reset_optim != "all" else [])
        self.default(**{name: old[name] for name in inherited if name in old})

    def settle_model(self, pretrained_sizes: Mapping[str, int], source: str) -> None:
        opt = self.opt
        opt.model_type = "vec"
        if unusable := [f"-{name}" for name in TEXT_ONLY_OPTIONS if getattr(opt, name)]:
            raise InputError(f"{listed(unusable)} cannot be used with video features")
        if opt.scst:
            self._settle_scst()
        if is_clip4cap(opt):
            self._settle_clip4cap(pretrained_sizes, source)
        elif pretrained_sizes or opt.captions_per_video > 1:
            raise InputError(
                "-init_univl, -init_bert and -captions_per_video need "
                "-encoder_type clip4cap -decoder_type clip4cap"
            )
        self.default(attention_dropout=opt.attention_dropout[:1] * len(opt.dropout_steps))
        self.default(early_stopping_criteria=["cider"] if opt.valid_refs else ["ppl", "accuracy"])
        opt.early_stopping_criteria = [x.lower() for x in opt.early_stopping_criteria or ["ppl"]]
        self._check_ranges()

    def _settle_scst(self) -> None:
        opt = self.opt
        self.default(**SCST_DEFAULTS)
        if not (opt.train_from and is_clip4cap(opt)):
            raise InputError("-scst continues a trained clip4cap model; name one with -train_from")
        if opt.captions_per_video < 2 or opt.batch_type == "tokens":
            raise InputError("-scst needs -captions_per_video of 2 or more, and -batch_type sents")

    def _settle_clip4cap(self, pretrained_sizes: Mapping[str, int], source: str) -> None:
        opt = self.opt
        if opt.encoder_type != opt.decoder_type:
            raise InputError("give both -encoder_type clip4cap and -decoder_type clip4cap")
        if ignored := [f"-{name}" for name in STOCK_LAYER_OPTIONS if name in self._given]:
            logger.warning("The clip4cap model has no use for %s", listed(ignored))
        for side in sorted({"enc_rnn_size", "dec_rnn_size"} & self._given):
            self.require({"rnn_size": getattr(opt, side)}, f"-{side}")
        self.require(pretrained_sizes, source)
        self.default(**MODEL_DEFAULTS, **TRAINING_DEFAULTS)
        width = opt.rnn_size
        self.default(transformer_ff=4 * width, heads=max(width // HEAD_WIDTH, 1))
        if opt.heads < 1 or width < 1 or width % opt.heads:
            raise InputError(f"-heads {opt.heads} does not divide the model's width, {width}")
        rate = RATE_AT_WIDTH_256 * 256 / max(width, 256) * (SCST_SHARE_OF_RATE if opt.scst else 1)
        if opt.optim in ("adam", "adamw") and opt.decay_method in ("linear", "none"):
            self.default(learning_rate=PRETRAINED_RATE if pretrained_sizes else rate)
        opt.max_frames = min(opt.max_frames or opt.frame_positions, opt.frame_positions)

    def settle_length(self, steps_per_epoch: int, steps_done: int) -> None:
        """Fit the run's length, warm-up and validations to the amount of data."""
        opt = self.opt
        if opt.single_pass:
            opt.train_steps = steps_done + steps_per_epoch
        if is_clip4cap(opt):
            if not opt.single_pass:
                self.default(
                    train_steps=max(
                        (SCST_EPOCHS if opt.scst else EPOCHS) * steps_per_epoch, MIN_STEPS
                    )
                )
            self.default(valid_steps=max(steps_per_epoch, MIN_STEPS_BETWEEN_VALIDATIONS))
            self.default(save_checkpoint_steps=opt.valid_steps)
            self.default(warmup_steps=math.ceil(WARMUP_SHARE * opt.train_steps))
        if opt.decay_method == "linear" and opt.train_steps < 1:
            raise InputError("-decay_method linear needs -train_steps of 1 or more")

    def settle_feature_dropout(self, frames: Tensor) -> None:
        """Fit the dropout on the input to how much ``(n_frames, dim)`` features differ.

        Normalised features have a mean square of 1, so a rate p adds noise of variance
        p / (1 - p). Most of that square is a mean that all frames share: a fixed rate would
        drown the differences between videos that look alike.
        """
        if is_clip4cap(self.opt):
            signal = layer_norm(frames, frames.shape[1:], eps=1e-12).var(dim=0, correction=0).mean()
            noise = FEATURE_NOISE_TO_SIGNAL * signal.item()
            self.default(feature_dropout=round(noise / (1 + noise), 1))

    def _check_ranges(self) -> None:
        opt = self.opt
        counts = "batch_size valid_batch_size captions_per_video report_every average_every"
        for name in [*counts.split(), "enc_layers", "dec_layers"]:
            if getattr(opt, name) < 1:
                raise InputError(f"-{name} must be 1 or more")
        rates = [*opt.dropout, *opt.attention_dropout, opt.feature_dropout, opt.label_smoothing]
        if not all(0 <= rate < 1 for rate in rates):
            raise InputError("dropout and label smoothing must be at least 0 and below 1")
        if len(opt.accum_count) != len(opt.accum_steps) or min(opt.accum_count) < 1:
            raise InputError("give one -accum_count, of 1 or more, for each of -accum_steps")
        known = ["ppl", "accuracy", *(METRIC_KEYS if opt.valid_refs else [])]
        if unknown := [name for name in opt.early_stopping_criteria if name not in known]:
            raise InputError(
                f"-early_stopping_criteria {listed(unknown)}: choose from ppl and accuracy or, "
                f"with -valid_refs, {listed(METRIC_KEYS)}"
            )
