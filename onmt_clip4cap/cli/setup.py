"""Fetch and check what the starter, or an optional metric, needs."""

import argparse

from onmt_clip4cap.cli.options import options_of
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.starter import STARTER


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = options_of(parser)
    parts = "the starter's image model, after which its checkpoint's path is printed; or SPICE"
    add("part starter|spice", parts, choices=["starter", "spice"])
    add("--from DIR", "take SPICE's jars from this folder, not through Maven", dest="source")


def run(args: argparse.Namespace) -> None:
    if args.part == "spice":
        from onmt_clip4cap.metrics.spice_setup import set_up_spice

        print(f"SPICE works, with the jars in {set_up_spice(args.source)}")
        return
    if args.source:
        raise InputError(
            "--from is for spice; give the starter a copy of the hub's cache in HF_HOME"
        )
    from onmt_clip4cap.decoding.captioner import Captioner

    Captioner()
    print(STARTER)
