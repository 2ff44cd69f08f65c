"""Fetch and check what an optional metric needs."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("metric", choices=["spice"], help="the metric to set up")
    parser.add_argument(
        "--from",
        dest="source",
        metavar="DIR",
        help="take the jars from this folder, not through Maven or from Stanford's site",
    )


def run(args: argparse.Namespace) -> None:
    from onmt_clip4cap.metrics.spice_setup import set_up_spice

    print(f"SPICE works, with the jars in {set_up_spice(args.source)}")
