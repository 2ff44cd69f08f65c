"""The ``clip4cap`` command."""

import argparse
import logging
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from onmt_clip4cap import __version__
from onmt_clip4cap.errors import reported_by

# Each module has ``add_arguments(parser)`` and ``run(args)``, and imports heavy libraries only
# inside ``run``, so that help and usage errors are instant.
COMMANDS = (
    "caption",
    "train",
    "prepare",
    "extract",
    "vtm",
    "score",
    "stops",
    "vote",
    "search",
    "export",
    "report",
    "setup",
)


class _Store(argparse.Action):
    """Stores a value, but does not let a second input file or model hide the first."""

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, value: Any, option: str | None = None
    ) -> None:
        is_name = self.type is None and self.choices is None and self.default is None
        is_input = is_name and self.dest not in (
            "output",
            "cache",
        )  # a script's own may be overridden
        if is_input and (first := getattr(namespace, self.dest)) not in (None, value):
            raise argparse.ArgumentError(self, f"given twice, as {first} and {value}")
        setattr(namespace, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _Store)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="clip4cap", description="Video captioning around OpenNMT-py's own commands."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"onmt_clip4cap.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    args = build_parser().parse_args(argv)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("onmt_clip4cap").setLevel(logging.INFO)
    with reported_by(f"clip4cap {args.command}"):
        args.run(args)
