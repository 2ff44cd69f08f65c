"""Settling a run's options: what the user gave wins, and the rest suits the model and the data."""

import heapq
import logging
from argparse import Namespace
from collections import ChainMap
from typing import Any

from onmt.utils.parse import ArgumentParser

from onmt_clip4cap.errors import InputError, host_checks, listed
from onmt_clip4cap.metrics.names import METRIC_KEYS
from onmt_clip4cap.model.vocabulary import Vocabulary
from onmt_clip4cap.storage.runs import Start
from onmt_clip4cap.training import defaults, options
from onmt_clip4cap.training.batches import BatchPlan
from onmt_clip4cap.training.data import Data
from onmt_clip4cap.training.options import Options
from onmt_clip4cap.training.origin import Origin

logger = logging.getLogger(__name__)


class Settings:
    """An option's value is the first of: what a file dictates, what the user gave, what the run
    inherits, what suits the clip4cap model, and OpenNMT-py's default.
    """

    def __init__(self, given: Options, origin: Origin, data: Data, n_processes: int):
        self._given, self._origin = given, origin
        self._dictated = _dictated(given, origin, data) | {"world_size": n_processes}
        self._suited: dict[str, Any] = {}
        self._values = values = ChainMap(
            self._dictated,
            dict(given),
            _inherited(given, origin),
            self._suited,
            options.stock_defaults(),
        )
        self._is_clip4cap = "clip4cap" in (values["encoder_type"], values["decoder_type"])
        if self._is_clip4cap:
            self._suit_model(len(data.train.captions))
        self._suited["attention_dropout"] = values["attention_dropout"][:1] * len(
            values["dropout_steps"]
        )
        self._suited["early_stopping_criteria"] = (
            ["cider"] if values["valid_refs"] else ["ppl", "accuracy"]
        )
        self._check()

    def for_batches(self) -> Namespace:
        """Return the options, of which those that follow from the batches are not yet settled."""
        opt = Namespace(**self._values)
        opt.early_stopping_criteria = [x.lower() for x in opt.early_stopping_criteria or ["ppl"]]
        if self._is_clip4cap:
            opt.max_frames = min(opt.max_frames or opt.frame_positions, opt.frame_positions)
        return opt

    def for_run(self, plan: BatchPlan) -> Namespace:
        """Return all options."""
        values = self._values
        steps_per_epoch = plan.steps_per_epoch(max(values["accum_count"]))
        if values["single_pass"]:
            self._dictated["train_steps"] = self._origin.steps_done + steps_per_epoch
        if self._is_clip4cap:
            self._suited |= defaults.length(values, self._origin, steps_per_epoch)
            self._suited |= defaults.schedule(values)
            self._suited["feature_dropout"] = defaults.feature_dropout(plan.examples.some_frames())
        if values["decay_method"] == "linear" and values["train_steps"] < 1:
            raise InputError("-decay_method linear needs -train_steps of 1 or more")
        opt = self.for_batches()
        with host_checks():
            ArgumentParser.validate_train_opts(opt)
            ArgumentParser.update_model_opts(opt)
            ArgumentParser.validate_model_opts(opt)
        return opt

    def _suit_model(self, n_captions: int) -> None:
        values, suited = self._values, self._suited
        if values["encoder_type"] != values["decoder_type"]:
            raise InputError("give both -encoder_type clip4cap and -decoder_type clip4cap")
        if unused := sorted(options.STOCK_LAYERS & self._given.keys()):
            logger.warning("The clip4cap model has no use for %s", _dashed(unused))
        suited |= defaults.MODEL | defaults.TRAINING
        if values["scst"]:
            suited |= defaults.SELF_CRITICAL
        elif self._origin.start is Start.FROM_WEIGHTS:
            suited |= defaults.fine_tuning(self._origin, n_captions)
        width = values["rnn_size"]
        suited |= defaults.layers(width, values["longest_caption"])
        if values["heads"] < 1 or width < 1 or width % values["heads"]:
            raise InputError(f"-heads {values['heads']} does not divide the model's width, {width}")
        if values["optim"] in ("adam", "adamw") and values["decay_method"] in ("linear", "none"):
            suited["learning_rate"] = defaults.learning_rate(values, self._origin, n_captions)

    def _check(self) -> None:
        opt = self.for_batches()
        counts = "batch_size valid_batch_size captions_per_video report_every average_every"
        too_low = [x for x in [*counts.split(), "enc_layers", "dec_layers"] if vars(opt)[x] < 1]
        text_only = [name for name in sorted(options.TEXT_ONLY) if vars(opt)[name]]
        rates = [*opt.dropout, *opt.attention_dropout, opt.feature_dropout, opt.label_smoothing]
        criteria = ["ppl", "accuracy", *(METRIC_KEYS if opt.valid_refs else [])]
        unknown = [name for name in opt.early_stopping_criteria if name not in criteria]
        for is_wrong, message in [
            (text_only, f"{_dashed(text_only)} cannot be used with video features"),
            (too_low, f"{_dashed(too_low)} must be 1 or more"),
            (
                opt.scst and not (self._origin.checkpoint and self._is_clip4cap),
                "-scst continues a trained clip4cap model; name one with -train_from",
            ),
            (
                opt.scst and (opt.captions_per_video < 2 or opt.batch_type == "tokens"),
                "-scst needs -captions_per_video of 2 or more, and -batch_type sents",
            ),
            (
                not self._is_clip4cap and (self._origin.pretrained or opt.captions_per_video > 1),
                "-init_univl, -init_bert and -captions_per_video need "
                "-encoder_type clip4cap -decoder_type clip4cap",
            ),
            (
                not all(0 <= rate < 1 for rate in rates),
                "dropout and label smoothing must be at least 0 and below 1",
            ),
            (
                len(opt.accum_count) != len(opt.accum_steps) or min(opt.accum_count) < 1,
                "give one -accum_count, of 1 or more, for each of -accum_steps",
            ),
            (
                opt.loss_temperature <= 0 or (opt.loss_temperature != 1 and not self._is_clip4cap),
                "-loss_temperature must be above 0, and needs a clip4cap model",
            ),
            (
                opt.lexicon_boost and not self._origin.options.get("lexicon_size"),
                "-lexicon_boost needs -train_from a model with a lexicon",
            ),
            (len(opt.data_ids) != len(opt.data_weights), "give -data_weights for all -data_ids"),
            (
                unknown,
                f"-early_stopping_criteria {listed(unknown)}: choose from ppl and accuracy or, "
                f"with -valid_refs, {listed(METRIC_KEYS)}",
            ),
        ]:
            if is_wrong:
                raise InputError(message)


def _dictated(given: Options, origin: Origin, data: Data) -> dict[str, Any]:
    """Return what the starting weights and the data leave no choice about."""
    old, names = origin.options, options.architecture()
    if origin.start is Start.RESUMED and given.get("reset_optim") != "keep_states":
        names |= options.OPTIMIZER
    values = {name: old[name] for name in names & old.keys()}

    def require(sizes: Options, source: str) -> None:
        for name, size in sizes.items():
            if (wish := values.setdefault(name, given.get(name, size))) != size:
                raise InputError(f"-{name} is {wish}, but {source} has {size}")

    if ignored := sorted(x for x in values.keys() & given.keys() if given[x] != values[x]):
        logger.warning("Using the checkpoint's %s (see -reset_optim)", listed(ignored))
    if not old and given.get("encoder_type") == "clip4cap":  # which has one width
        for side in sorted({"enc_rnn_size", "dec_rnn_size"} & given.keys()):
            require({"rnn_size": given[side]}, f"-{side}")
    if origin.pretrained:
        require(origin.pretrained.sizes(), origin.source)
    if origin.lexicon:
        n_words, dim = origin.lexicon.embeddings.shape
        require({"lexicon_size": n_words, "feat_vec_size": dim}, origin.lexicon.source)
    for dim in data.feature_widths:
        require({"feat_vec_size": dim}, f"a feature file of {data.name}")
    vocabulary = Vocabulary(origin.fields)
    longest = max(map(len, vocabulary.encode(heapq.nlargest(100, data.train.captions, key=len))))
    return values | {
        "model_type": "vec",
        "vocab_size": len(vocabulary.tokens),
        "longest_caption": max(longest, old.get("longest_caption", 0)),
    }


def _inherited(given: Options, origin: Origin) -> dict[str, Any]:
    """Return what a checkpoint passes on, unless the user says otherwise."""
    old, names = origin.options, options.ADJUSTABLE
    if origin.start is Start.RESUMED:
        names = frozenset(options.stock_defaults()) - options.JOB
    elif old.get("encoder_type") != "clip4cap" and given.get("reset_optim") != "all":
        names |= options.OPTIMIZER  # which suit a stock model better than SGD at rate 1
    return {name: old[name] for name in names & old.keys()}


def _dashed(names: list[str]) -> str:
    return listed([f"-{name}" for name in names])
