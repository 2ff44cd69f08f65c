"""Time clip4cap score and clip4cap vote against pycocoevalcap, and check that they agree.

pycocoevalcap, which needs Java for its tokenizer, is timed in this process on captions that are
already read. So are our Python functions. Our commands are timed whole, with start-up and files.
"""

import argparse
import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from coco import ngram_scores, tokenized, tokenized_pair
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider_scorer import CiderScorer
from timing import Row, print_rows, run, timed

from onmt_clip4cap.corpora.annotations import read_references
from onmt_clip4cap.corpora.hypotheses import read_hypotheses, write_hypotheses
from onmt_clip4cap.metrics.scoring import Scorer
from onmt_clip4cap.selection.voting import vote

TOLERANCE = 1e-6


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


def compare(work: str, baseline_seconds: float, our_seconds: float, difference: float) -> Row:
    note = f"differs by {difference:.0e}"
    return Row(work, baseline_seconds, our_seconds, note, agrees=difference <= TOLERANCE)


def time_start_up(repeats: int) -> Iterator[Row]:
    for work, word in [("clip4cap --help", "--help"), ("a usage error", "score")]:
        yield Row(work, None, timed(partial(run, "clip4cap", word, check=False), repeats)[0])


def time_score(path: Path, annotations: Path, repeats: int) -> Iterator[Row]:
    hypotheses = read_hypotheses(path)
    everything = read_references(annotations, hypotheses)
    references = {video: texts for video, texts in everything.items() if video in hypotheses}
    baseline, expected = timed(
        lambda: ngram_scores(*tokenized_pair(hypotheses, references)), repeats
    )
    command = ["clip4cap", "score", path, "--refs", annotations, "--json"]
    for work, ours in [
        (f"score, {len(hypotheses)} videos", lambda: json.loads(run(*command).stdout)),
        ("  Scorer alone", lambda: Scorer(references).score(hypotheses).overall),
    ]:
        seconds, scores = timed(ours, repeats)
        yield compare(work, baseline, seconds, max(abs(scores[k] - x) for k, x in expected.items()))


def time_vote(paths: Sequence[Path], n_videos: int, repeats: int) -> Iterator[Row]:
    whole = [read_hypotheses(path) for path in paths]
    videos = list(whole[0])[:n_videos]
    systems = [{video: system[video] for video in videos} for system in whole]
    baseline, expected = timed(lambda: baseline_importance(systems))
    with TemporaryDirectory() as folder:
        *inputs, output = [Path(folder, f"{number}.json") for number in range(len(systems) + 1)]
        for path, system in zip(inputs, systems, strict=True):
            write_hypotheses(path, system)
        command = ["clip4cap", "vote", *inputs, "-o", output, "--metrics", "bleu,cider"]
        command_seconds, _ = timed(lambda: run(*command), repeats)
        written = read_hypotheses(output)
    seconds, result = timed(lambda: vote(systems, ["bleu", "cider"]), repeats)
    winners = [result.candidates[video].index(written[video]) for video in videos]
    shortfall = expected.max(axis=1) - expected[np.arange(len(videos)), winners]
    work = f"vote, {len(systems)} systems, {len(videos)} videos"
    yield compare(work, baseline, command_seconds, shortfall.max())
    yield compare("  vote() alone", baseline, seconds, abs(result.importance - expected).max())


def rows(args: argparse.Namespace) -> Iterator[Row]:
    yield from time_start_up(args.repeats)
    yield from time_score(args.hypotheses[0], args.refs, args.repeats)
    yield from time_vote(args.hypotheses, args.vote_videos, args.repeats)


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
    print_rows(rows(args))


if __name__ == "__main__":
    main()
