"""Score a system's captions against references."""

import argparse
import json
from pathlib import Path

from onmt_clip4cap.cli.options import add_references, options_of
from onmt_clip4cap.metrics.names import printed_name
from onmt_clip4cap.storage.writing import write_text

_SCALE = "x1, as in pycocoevalcap; papers print x100"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = options_of(parser)
    add("hypotheses HYPOTHESES", "a COCO result file, or a text file whose lines follow --videos")
    add_references(add)
    add("--json", "print JSON with pycocoevalcap's keys and scale")
    add("--per-video FILE", "also write each video's scores to this JSON file")


def run(args: argparse.Namespace) -> None:
    from onmt_clip4cap.metrics.score_files import score_file
    from onmt_clip4cap.storage.outputs import check_output

    if args.per_video:
        in_msvd_folder = Path(args.refs).rglob("*.txt")
        inputs = [args.hypotheses, args.videos, args.refs, *in_msvd_folder]
        check_output(args.per_video, inputs, ["json"])
    scores = score_file(args.hypotheses, args.refs, args.videos, args.metrics, args.partial)
    if args.per_video:
        write_text(args.per_video, json.dumps(scores.per_video, ensure_ascii=False) + "\n")
    if args.json:
        about = {"signature": scores.signature, "scale": _SCALE, "split": scores.split}
        print(json.dumps(scores.overall | about))
        return
    for key, value in scores.overall.items():
        print(f"{printed_name(key):<8}{100 * value:7.2f}")
    print(f"Scores are ×100, as in papers. Split: {scores.split}. {scores.signature}")
