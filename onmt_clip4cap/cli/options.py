"""The way in which commands declare their options, and the options that several of them share."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

from onmt_clip4cap.extractors.settings import (
    DEFAULT_BACKBONE,
    ENCODER_PRECISIONS,
    Hardware,
)
from onmt_clip4cap.metrics.names import METRIC_KEYS, SCORING_METRICS

Parser = argparse.ArgumentParser
Settings = TypeVar("Settings")


def options_of(parser: Parser, title: str = "", description: str | None = None) -> Callable:
    """Return a function that adds an option, spelt as in a usage line, to a command or a group.

    ``--json`` is a flag, ``-o --output FILE`` takes a value and ``--names NAME...`` takes several.
    A default gives the value's type, and is added to the help.
    """
    group = parser.add_argument_group(title, description) if title else parser

    def add(spelling: str, help: str, default: Any = None, **more: Any) -> argparse.Action:
        *names, value = spelling.split()
        if value.startswith("-"):
            return group.add_argument(*names, value, help=help, action="store_true")
        if value.endswith("..."):
            more["nargs"] = "+"
        if default is not None:
            more, help = {"type": type(default), **more}, f"{help} (default: {default})"
        metavar = value.rstrip(".")
        return group.add_argument(*names, metavar=metavar, default=default, help=help, **more)

    return add


def settings_from(args: argparse.Namespace, kind: type[Settings]) -> Settings:
    """Fill a dataclass from the options that have its fields' names."""
    names = [field.name for field in fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: vars(args)[name] for name in names if vars(args)[name] is not None})


def add_metrics(add: Callable, usual: tuple[str, ...] = SCORING_METRICS) -> None:
    java = "meteor and spice need Java"
    add("--metrics NAMES", f"any of {','.join(METRIC_KEYS)}; {java} (default: {','.join(usual)})")


def add_references(add: Callable) -> None:
    add("--refs FILE", "an annotation file", required=True)
    add("--videos LIST", "the videos to score, one a line")
    add("--partial", "take a result file that holds part of a split")
    add_metrics(add)


def add_columns(add: Callable) -> None:
    add("--video-column NAME", "heading of the ids or file names")
    add("--caption-column NAME", "heading of the captions; may be repeated", action="append")
    add("--split-column NAME", "heading of the column with train, val or test")
    add("--resplit", "split at random even if the files have splits")


def add_weights(add: Callable) -> None:
    kinds = "ARCHITECTURE/WEIGHTS, hf-hub:REPOSITORY or local-dir:FOLDER of open_clip, or timm/NAME"
    add("--backbone NAME", f"the image model: {kinds}. The usual one is {DEFAULT_BACKBONE}.")
    add("--vtm FILE", "tuned weights from 'vtm train', or a CLIP4Clip meanP checkpoint")


def add_features(add: Callable) -> None:
    add_weights(add)
    add("--fps RATE", "frames to take a second", type=float)
    add("--max-frames N", "thin those evenly to at most N a video; 0 keeps all", type=int)
    add("--frames N", "in place of those two, take the middles of N equal parts", type=int)


def add_device(add: Callable, precisions: tuple[str, ...] = ENCODER_PRECISIONS) -> None:
    add("--device NAME", "cpu, cuda, cuda:1...", Hardware.device)
    meaning = f"{', '.join(precisions)}; auto uses 16 or 8 bits where the device has them"
    add("--precision NAME", meaning, Hardware.precision, choices=precisions)


def add_hardware(parser: Parser) -> None:
    add_device(add := options_of(parser, "hardware"))
    add("--decoders N", "videos to decode at once; 0 is one a processor core", Hardware.decoders)
    patience = "give up on a video when it gives no frame for this long"
    add("--timeout SECONDS", patience, Hardware.timeout_seconds, dest="timeout_seconds")
