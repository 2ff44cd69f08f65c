"""Time ``clip4cap score`` and ``clip4cap vote`` against pycocoevalcap, and check that they agree.

Ours are timed as whole commands, start-up and files included. pycocoevalcap, which needs Java for
its tokenizer, is timed in this process on captions that are already read.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeVar

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.cider.cider_scorer import CiderScorer
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from onmt_clip4cap.corpora.annotations import read_references
from onmt_clip4cap.corpora.hypotheses import read_hypotheses, write_hypotheses
from onmt_clip4cap.errors import reported_by
from onmt_clip4cap.selection.voting import vote

T = TypeVar("T")
TOLERANCE = 1e-6


class Row(NamedTuple):
    work: str
    baseline_seconds: float
    our_seconds: float
    largest_difference: float


def timed(function: Callable[[], T], repeats: int) -> tuple[float, T]:
    """Give the median wall-clock seconds of a function, and its result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def clip4cap(*arguments: object) -> str:
    command = [str(part) for part in (Path(sys.executable).with_name("clip4cap"), *arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def tokenized(captions: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    rows = {video: [{"caption": text} for text in texts] for video, texts in captions.items()}
    return PTBTokenizer().tokenize(rows)


def baseline_score(
    hypotheses: Mapping[str, str], references: Mapping[str, Sequence[str]]
) -> dict[str, float]:
    theirs = tokenized({video: refs for video, refs in references.items() if video in hypotheses})
    ours = tokenized({video: [hypotheses[video]] for video in theirs})
    bleus = Bleu().compute_score(theirs, ours, verbose=0)[0]
    return {
        **{f"Bleu_{n}": score for n, score in enumerate(bleus, start=1)},
        "ROUGE_L": Rouge().compute_score(theirs, ours)[0],
        "CIDEr": Cider().compute_score(theirs, ours)[0],
    }


def baseline_importance(systems: Sequence[Mapping[str, str]]) -> np.ndarray:
    """Give ``(n_videos, n_systems)`` importance by BLEU-4 and CIDEr, leaving one out at a time."""
    candidates = tokenized({video: [system[video] for system in systems] for video in systems[0]})
    pooled = CiderScorer()
    for texts in candidates.values():
        pooled += (None, texts)
    pooled.compute_doc_freq()
    by_system = []
    for i in range(len(systems)):
        ours = {video: [texts[i]] for video, texts in candidates.items()}
        others = {video: texts[:i] + texts[i + 1 :] for video, texts in candidates.items()}
        cider = CiderScorer()
        for video in candidates:
            cider += (ours[video][0], others[video])
        cider.document_frequency = pooled.document_frequency
        bleu = Bleu().compute_score(others, ours, verbose=0)[1][3]
        by_system.append([bleu, cider.compute_cider()])
    scores = np.array(by_system)  # (n_systems, n_metrics, n_videos)
    best = scores.max(axis=0)
    return np.divide(scores, best, out=np.zeros_like(scores), where=best > 0).mean(axis=1).T


def time_score(path: Path, references: Path, repeats: int) -> Row:
    hypotheses = read_hypotheses(path)
    baseline = partial(baseline_score, hypotheses, read_references(references, hypotheses))
    baseline_seconds, expected = timed(baseline, repeats)
    command = partial(clip4cap, "score", path, "--refs", references, "--json")
    our_seconds, printed = timed(command, repeats)
    difference = max(abs(json.loads(printed)[key] - score) for key, score in expected.items())
    return Row(f"score, {len(hypotheses)} videos", baseline_seconds, our_seconds, difference)


def time_vote(paths: Sequence[Path], n_videos: int, repeats: int) -> Row:
    whole = [read_hypotheses(path) for path in paths]
    videos = list(whole[0])[:n_videos]
    systems = [{video: system[video] for video in videos} for system in whole]
    baseline_seconds, expected = timed(partial(baseline_importance, systems), repeats=1)
    with TemporaryDirectory() as folder:
        *inputs, output = [Path(folder, f"{number}.json") for number in range(len(systems) + 1)]
        for path, system in zip(inputs, systems, strict=True):
            write_hypotheses(path, system)
        command = partial(clip4cap, "vote", *inputs, "-o", output, "--metrics", "bleu,cider")
        our_seconds, _ = timed(command, repeats)
        written = read_hypotheses(output)
    result = vote(systems, ["bleu", "cider"])
    winners = [result.candidates[video].index(written[video]) for video in videos]
    shortfall = expected.max(axis=1) - expected[np.arange(len(videos)), winners]
    difference = max(abs(result.importance - expected).max(), shortfall.max())
    work = f"vote, {len(systems)} systems, first {len(videos)} videos"
    return Row(work, baseline_seconds, our_seconds, difference)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "hypotheses", nargs="+", type=Path, help="COCO result files; the first is the one scored"
    )
    parser.add_argument("--refs", required=True, type=Path, help="an annotation file")
    parser.add_argument(
        "--vote-videos", type=int, default=3000, help="both sides vote on this many (%(default)s)"
    )
    parser.add_argument(
        "--repeats", type=int, default=3, help="runs of all but the vote's baseline (%(default)s)"
    )
    args = parser.parse_args()
    if len(args.hypotheses) < 2 or args.vote_videos < 2 or args.repeats < 1:
        parser.error("give at least 2 files of hypotheses, 2 videos and 1 repeat")
    rows = [
        time_score(args.hypotheses[0], args.refs, args.repeats),
        time_vote(args.hypotheses, args.vote_videos, args.repeats),
    ]
    print(f"{'work':<40}{'pycocoevalcap':>14}{'clip4cap':>10}{'ratio':>8}{'difference':>12}")
    for work, baseline, ours, difference in rows:
        print(f"{work:<40}{baseline:12.2f} s{ours:8.2f} s{baseline / ours:7.1f}x{difference:12.1e}")
    if not all(row.largest_difference <= TOLERANCE for row in rows):
        sys.exit(f"the results differ by more than {TOLERANCE}")


if __name__ == "__main__":
    with reported_by("scoring.py"):
        main()
