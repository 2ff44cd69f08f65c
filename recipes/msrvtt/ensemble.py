"""The ensemble's logic for run.sh: which models stay, and what combining them gains."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from onmt_clip4cap.corpora.hypotheses import read_systems
from onmt_clip4cap.corpora.references import references_of
from onmt_clip4cap.errors import reported_by
from onmt_clip4cap.extractors.video.files import find_videos
from onmt_clip4cap.metrics.names import printed_name
from onmt_clip4cap.metrics.scoring import Scorer
from onmt_clip4cap.selection.curves import plot_curves
from onmt_clip4cap.selection.voting import vote
from onmt_clip4cap.selection.weak_models import Shortlist
from onmt_clip4cap.storage.writing import write_text

MAX_CURVE_POINTS = 12


def list_videos(args: argparse.Namespace) -> None:
    """Print the feature files of a folder's videos."""
    print(*(f"{video}.npy" for video in find_videos([args.folder])), sep="\n")


def shortlist(args: argparse.Namespace) -> None:
    """Print the folders of the models that stay, best first; at least two, for a vote."""
    rule = Shortlist(min_ratio=args.min_ratio)
    scores = [rule.read_score(path) for path in args.scores]
    kept = max(rule.choose(scores), Shortlist(min_ratio=0, keep=2).choose(scores), key=len)
    print(*(args.scores[i].parent.name for i in kept), sep="\n")


def report(args: argparse.Namespace) -> None:
    """Score single, averaged and voted captions; hypotheses come best first on validation."""
    *each, by_average = read_systems([*args.hypotheses, args.averaged], args.videos)
    references = references_of(by_average, args.videos, args.refs)
    systems = dict(zip((path.stem for path in args.hypotheses), each, strict=True))
    with Scorer(references, args.metrics) as scorer:
        singles = score_all(scorer, systems)
        averaged = scorer.score(by_average).overall
        curve = score_all(scorer, votes_by_size(list(systems.values()), args.vote_metrics))

    table = singles.rename_axis("system")
    table.loc["mean of the single models"] = singles.mean()
    table.loc["averaged in search"] = averaged
    table.loc[f"voted by {args.vote_metrics}"] = curve.iloc[-1]
    write_text(args.output / "scores.csv", table.to_csv())
    write_text(args.output / "curve.csv", curve.rename_axis("models").to_csv())
    plot_curves(curve.rename_axis("models"), args.output / "curve.png")
    print((100 * table).rename(columns=printed_name).to_string(float_format="{:.2f}".format))
    print("Scores are ×100. Single models are in the order of their validation CIDEr.")


def votes_by_size(systems: Sequence[dict[str, str]], metrics: str) -> dict[int, dict[str, str]]:
    """Vote among the first n systems, for n from one to all."""
    sizes = np.unique(np.linspace(1, len(systems), MAX_CURVE_POINTS).round().astype(int)).tolist()
    return {n: vote(systems[:n], metrics).hypotheses if n > 1 else systems[0] for n in sizes}


def score_all(scorer: Scorer, systems: Mapping) -> pd.DataFrame:
    rows = {name: scorer.score(captions).overall for name, captions in systems.items()}
    return pd.DataFrame.from_dict(rows, orient="index")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    actions = parser.add_subparsers(required=True)

    action = actions.add_parser("list", help=list_videos.__doc__)
    action.add_argument("folder")
    action.set_defaults(run=list_videos)

    action = actions.add_parser("shortlist", help=shortlist.__doc__)
    action.add_argument("scores", nargs="+", type=Path)
    action.add_argument("--min-ratio", type=float, required=True)
    action.set_defaults(run=shortlist)

    action = actions.add_parser("report", help=report.__doc__)
    action.add_argument("hypotheses", nargs="+", type=Path)
    action.add_argument("-o", "--output", type=Path, required=True)
    for name in ("videos", "refs", "averaged", "metrics", "vote-metrics"):
        action.add_argument(f"--{name}", required=True)
    action.set_defaults(run=report)

    args = parser.parse_args()
    with reported_by("ensemble.py"):
        args.run(args)


if __name__ == "__main__":
    main()
