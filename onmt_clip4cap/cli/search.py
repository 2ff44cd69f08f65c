"""Rank a feature folder's videos by how well they match a description."""

import argparse
import json

from onmt_clip4cap.cli.options import add_weights, options_of
from onmt_clip4cap.extractors.vtm.settings import N_MATCHES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = options_of(parser)
    add("query QUERY", "what to look for, such as 'a dog on a beach'")
    add("features FEATURE_DIR", "a folder from 'clip4cap extract'")
    add("--top N", "how many videos to list", N_MATCHES)
    add("--json", "print a list of objects with 'video' and 'score'")
    add_weights(options_of(parser, "weights", "By default, those that the folder records."))


def run(args: argparse.Namespace) -> None:
    from onmt_clip4cap.decoding.subtitles import printable
    from onmt_clip4cap.extractors.vtm.search import VideoIndex

    matches = VideoIndex(args.features, args.backbone, args.vtm).search(args.query, args.top)
    if args.json:
        print(json.dumps([match._asdict() for match in matches]))
        return
    for video, score in matches:
        print(f"{printable(video)}\t{score:.3f}")
