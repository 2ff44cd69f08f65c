"""Fetch and check what an optional metric needs."""

import argparse

from onmt_clip4cap.cli.options import options_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = options_of(parser)
    add("metric spice", "the metric to set up", choices=["spice"])
    add("--from DIR", "take the jars from this folder, not through Maven", dest="source")


def run(args: argparse.Namespace) -> None:
    from onmt_clip4cap.metrics.spice_setup import set_up_spice

    print(f"SPICE works, with the jars in {set_up_spice(args.source)}")
