"""The starter beside SmolVLM2-256M: videos a second, CIDEr, and how often each names a subject."""

import argparse
import csv
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from timing import Row, print_rows, run

from onmt_clip4cap.corpora.annotations import read_references
from onmt_clip4cap.metrics.scoring import Scorer

MAX_WORDS = 16
Records = list[dict[str, Any]]


def names_subject(caption: str, words: list[str]) -> bool:
    is_named = re.search(rf"\b({'|'.join(map(re.escape, words))})(e?s)?\b", caption.lower())
    return bool(is_named) and len(caption.split()) <= MAX_WORDS


def area_under_roc(scores: np.ndarray, is_right: np.ndarray) -> float:
    """How often a right caption has a higher score than a wrong one; a tie counts half."""
    return float(np.sign(scores[is_right, None] - scores[~is_right]).mean() + 1) / 2


def both(folder: Path, args: argparse.Namespace) -> tuple[list[float], list[Records]]:
    """Return the peer's and our seconds, start-up included, and captions."""
    videos = sorted(folder.glob("*.mp4"))[: args.n_videos]
    peer = run(sys.executable, Path(__file__).with_name("starter_peer.py"), *videos)
    ours = run("clip4cap", "caption", *videos, "--format", "json")
    for name, finished in [("peer", peer), ("starter", ours)] if args.output else []:
        args.output.mkdir(parents=True, exist_ok=True)
        (args.output / f"{name}-{folder.parent.name}.json").write_text(finished.stdout)
    return [peer.seconds, ours.seconds], [json.loads(x.stdout) for x in (peer, ours)]


def rows(args: argparse.Namespace) -> Iterator[Row]:
    with (args.subjects / "words.csv").open() as stream:
        words = {row["video"]: row["words"].split() for row in csv.DictReader(stream)}
    seconds, systems = both(args.subjects / "videos", args)
    peer, ours = (
        np.array([names_subject(x["caption"], words[x["image_id"]]) for x in records])
        for records in systems
    )
    area = area_under_roc(np.array([x["confidence"] for x in systems[1]]), ours)
    note = f"named {peer.mean():.0%} and {ours.mean():.0%}; our confidence's ROC area {area:.2f}"
    yield Row(f"{len(ours)} pictures of subjects", seconds[0], seconds[1], note)

    references = read_references(args.references)
    seconds, systems = both(args.videos, args)
    scorer = Scorer({x["image_id"]: references[x["image_id"]] for x in systems[1]})
    scores = [scorer.score({x["image_id"]: x["caption"] for x in s}).overall for s in systems]
    notes = [
        f"{x} {100 * scores[0][x]:.1f} and {100 * scores[1][x]:.1f}" for x in ("CIDEr", "Bleu_4")
    ]
    yield Row(f"{len(systems[1])} videos", seconds[0], seconds[1], "; ".join(notes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, help="a folder of MSR-VTT's test videos")
    parser.add_argument("references", type=Path, help="test_videodatainfo.json")
    parser.add_argument("subjects", type=Path, help="a folder with videos/ and words.csv")
    parser.add_argument("--n-videos", type=int, help="use only so many of each set")
    parser.add_argument("-o", "--output", type=Path, help="a folder to keep the captions in")
    print_rows(rows(parser.parse_args()))
