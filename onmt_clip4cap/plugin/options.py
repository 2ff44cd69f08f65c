"""The options that the plugin adds to OpenNMT-py's commands."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

from onmt_clip4cap.plugin.patching import around

TITLE = "CLIP4Caption (video features)"
_LEAK = "Accept videos that trained the captioner or its matching model. Their scores are inflated."


def _adder(parser: ArgumentParser, about: str | None = None, title: str = TITLE) -> Callable:
    """Return a function that adds a flag or, given its default or a metavar, an option."""
    group = parser.add_argument_group(title, about)

    def add(name: str, help: str, **more: Any) -> None:
        kind: dict[str, Any] = (
            {"type": type(more.get("default", ""))} if more else {"action": "store_true"}
        )
        group.add_argument(f"--{name}", f"-{name}", help=help, **kind | more)

    return add


def _add_choices(parser: ArgumentParser, name: str, choices: list[str], help: str) -> None:
    action = parser._option_string_actions[f"-{name}"]
    action.choices = [*(action.choices or []), *choices]
    action.help = f"{action.help} {help}"


def add_preprocess_options(parser: ArgumentParser) -> None:
    _adder(parser)(
        "wordpiece",
        "Split captions into BERT's word pieces and use its ids, as -init_univl and -init_bert "
        "need: a model on the hub (google-bert/bert-base-uncased), its folder, or a vocab.txt.",
        metavar="NAME_OR_VOCAB",
    )


def add_model_options(parser: ArgumentParser) -> None:
    _add_choices(parser, "encoder_type", ["clip4cap"], "clip4cap is UniVL's visual encoder.")
    _add_choices(parser, "decoder_type", ["clip4cap"], "clip4cap is UniVL's decoder.")
    _add_choices(parser, "model_dtype", ["bf16", "auto"], "For videos, auto is the fastest here.")
    add = _adder(parser, title=f"Model- {TITLE}")
    add("feature_dropout", "Dropout on the clip4cap encoder's input.", default=0.0)
    add("max_frames", "Thin longer videos evenly to this many frames; 0 keeps all.", default=0)


def add_train_options(parser: ArgumentParser) -> None:
    _add_choices(parser, "optim", ["adamw"], "adamw is for videos.")
    _add_choices(
        parser, "decay_method", ["linear"], "linear, for videos, rises and then falls to 0."
    )
    add = _adder(
        parser,
        "With -encoder_type clip4cap -decoder_type clip4cap, options that you leave out do not "
        "take the defaults shown here, but ones that suit the model and the data. The log's first "
        "lines state them.",
    )
    add("init_univl", "Start from UniVL's checkpoint.", metavar="FILE")
    add("init_bert", "Start the decoder from a BERT on the hub, or in a folder.", metavar="NAME")
    add(
        "lexicon",
        "Words with their text embeddings, as a .npz. The decoder sees those that match a video "
        "best, and learns when to copy them.",
        metavar="FILE",
    )
    add(
        "lexicon_boost",
        "When fine-tuning for a far domain, favour the lexicon's words that the new captions use. "
        "0.015 suits the starter.",
        default=0.0,
    )
    add(
        "valid_refs",
        "References of the validation videos. Each validation then logs caption metrics, the "
        "best model by CIDEr is kept as SAVE_MODEL_best.pt, and -early_stopping_criteria takes "
        "cider (the default), bleu, rouge, meteor and spice.",
        metavar="FILE",
    )
    add("captions_per_video", "How many captions in a batch share one encoded video.", default=1)
    add("scst", "Go on from the -train_from model by rewarding its own captions with their CIDEr.")
    add("loss_temperature", "Divide a clip4cap model's logits by this in the loss.", default=1.0)
    add("overwrite", "Delete the checkpoints that another run has left under -save_model.")
    add("weight_decay", "Weight decay of -optim adamw.", default=0.01)
    add("allow_tuned_videos", _LEAK)


def add_translate_options(parser: ArgumentParser) -> None:
    add = _adder(
        parser, "clip4cap models default to -length_penalty wu -alpha 1, and a larger batch."
    )
    add(
        "consensus",
        "In place of beam search, draw this many captions of a video, and return the one that the "
        "others agree with most. -random_sampling_topk, -random_sampling_temp and -seed apply.",
        default=0,
        metavar="N",
    )
    add("int8", "Multiply in 8 bits, as by default on a CPU with AVX-512 VNNI but no bfloat16.")
    add("allow_tuned_videos", _LEAK)


ADDITIONS = {
    "preprocess_opts": add_preprocess_options,
    "model_opts": add_model_options,
    "train_opts": add_train_options,
    "translate_opts": add_translate_options,
}


def apply() -> None:
    from onmt import opts
    from onmt.utils import parse

    for name, add in ADDITIONS.items():

        @around(opts, name)
        def _(stock: Callable, parser: ArgumentParser, add: Callable = add) -> None:
            stock(parser)
            add(parser)

    @around(parse.ArgumentParser, "parse_args")
    def _(stock: Callable, parser: ArgumentParser, args: Any = None, **kwargs: Any) -> Namespace:
        """Record in ``opt.unset`` the options that neither command line nor config file gave."""
        opt = stock(parser, args, **kwargs)
        # argparse leaves alone an attribute that the namespace has already.
        absent = object()
        given = stock(
            parser, args, **kwargs | {"namespace": Namespace(**dict.fromkeys(vars(opt), absent))}
        )
        opt.unset = {name: getattr(opt, name) for name, x in vars(given).items() if x is absent}
        return opt
