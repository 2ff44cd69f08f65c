"""The ``clip4cap`` command."""

import argparse
import logging
from collections.abc import Sequence
from importlib import import_module

from onmt_clip4cap import __version__
from onmt_clip4cap.errors import reported_by

# Each module has ``add_arguments(parser)`` and ``run(args)``, and imports heavy libraries only
# inside ``run``, so that help and usage errors are instant.
COMMANDS = (
    "prepare",
    "extract",
    "vtm",
    "score",
    "stops",
    "vote",
    "caption",
    "export",
    "report",
    "setup",
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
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
