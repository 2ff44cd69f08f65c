"""The options that the plugin adds to OpenNMT-py's commands."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

from onmt_clip4cap.plugin.patching import around

TITLE = "CLIP4Caption (video features)"


def _add(group: Any, name: str, help: str, **kwargs: Any) -> None:
    group.add_argument(f"--{name}", f"-{name}", help=help, **kwargs)


def _add_choices(parser: ArgumentParser, name: str, choices: list[str], help: str) -> None:
    action = parser._option_string_actions[f"-{name}"]
    action.choices = [*(action.choices or []), *choices]
    action.help = f"{action.help} {help}"


def _add_leak_option(group: Any) -> None:
    _add(
        group,
        "allow_tuned_videos",
        "Accept videos that the captioner or its matching model was trained on. Scores on them "
        "are inflated.",
        action="store_true",
    )


def add_preprocess_options(parser: ArgumentParser) -> None:
    _add(
        parser.add_argument_group(TITLE),
        "wordpiece",
        "Split captions into BERT's word pieces and use its ids, as -init_univl and -init_bert "
        "need: a model on the hub (google-bert/bert-base-uncased), its folder, or a vocab.txt.",
        metavar="NAME_OR_VOCAB",
    )


def add_model_options(parser: ArgumentParser) -> None:
    _add_choices(parser, "encoder_type", ["clip4cap"], "clip4cap is UniVL's visual encoder.")
    _add_choices(parser, "decoder_type", ["clip4cap"], "clip4cap is UniVL's decoder.")
    _add_choices(
        parser, "model_dtype", ["bf16", "auto"], "For video features, auto is the fastest here."
    )
    group = parser.add_argument_group(f"Model- {TITLE}")
    _add(
        group,
        "feature_dropout",
        "Dropout on the clip4cap encoder's input, which keeps it from memorising videos.",
        type=float,
        default=0.0,
    )
    _add(
        group,
        "max_frames",
        "Thin longer videos evenly to this many frames, in training and in captioning. "
        "0 keeps all. The clip4cap types default to 20.",
        type=int,
        default=0,
    )


def add_train_options(parser: ArgumentParser) -> None:
    _add_choices(parser, "optim", ["adamw"], "adamw is for video features.")
    _add_choices(
        parser,
        "decay_method",
        ["linear"],
        "linear, for video features, warms up and then falls to 0 at -train_steps.",
    )
    group = parser.add_argument_group(
        TITLE,
        "With -encoder_type clip4cap -decoder_type clip4cap, options that you leave out do not "
        "take the defaults shown here, but ones that suit the model and the data. The log's first "
        "lines state them.",
    )
    _add(group, "init_univl", "Start from UniVL's checkpoint.", metavar="FILE")
    _add(
        group,
        "init_bert",
        "Start the decoder from a BERT: a model on the hub, or its folder.",
        metavar="NAME",
    )
    _add(
        group,
        "valid_refs",
        "References of the validation videos. Each validation then logs caption metrics, the "
        "best model by CIDEr is kept as SAVE_MODEL_best.pt, and -early_stopping_criteria takes "
        "cider (the default), bleu, rouge, meteor and spice.",
        metavar="FILE",
    )
    _add(
        group,
        "captions_per_video",
        "Put this many captions of a video into the same batch, and encode it once for them.",
        type=int,
        default=1,
    )
    _add(
        group,
        "scst",
        "Continue the -train_from model with self-critical training: draw -captions_per_video "
        "captions of each video, and reward them by CIDEr.",
        action="store_true",
    )
    _add(
        group,
        "loss_temperature",
        "Divide a clip4cap model's logits by this in the cross-entropy. Above 1, it lets a model "
        "from -scst be fine-tuned without losing what -scst gained.",
        type=float,
        default=1.0,
    )
    _add(
        group,
        "overwrite",
        "Delete the checkpoints that another run has left under -save_model.",
        action="store_true",
    )
    _add(group, "weight_decay", "Weight decay of -optim adamw.", type=float, default=0.01)
    _add_leak_option(group)


def add_translate_options(parser: ArgumentParser) -> None:
    defaults = "clip4cap models default to -length_penalty wu -alpha 1, and a larger batch."
    group = parser.add_argument_group(TITLE, defaults)
    _add(
        group,
        "consensus",
        "In place of beam search, draw this many captions of a video, and return the one that the "
        "others agree with most. -random_sampling_topk, -random_sampling_temp and -seed apply.",
        type=int,
        default=0,
        metavar="N",
    )
    _add(
        group,
        "int8",
        "Multiply a clip4cap model's matrices in 8 bits. This is the default on a CPU that has "
        "AVX-512 VNNI but no bfloat16.",
        action="store_true",
    )
    _add_leak_option(group)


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
