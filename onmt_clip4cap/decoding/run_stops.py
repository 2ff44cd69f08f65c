"""``clip4cap stops``: score a run's checkpoints, choose among them, and test the choice."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from onmt_clip4cap.corpora.hypotheses import write_hypotheses
from onmt_clip4cap.decoding.checkpoint_scoring import CheckpointScorer
from onmt_clip4cap.decoding.settings import Evaluation, Split
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.selection.curves import plot_curves
from onmt_clip4cap.selection.stops import find_stops
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.writing import write_text


@dataclass(frozen=True)
class Stops:
    """The tables that :func:`evaluate_run` writes, on pycocoevalcap's scale.

    Attributes:
        folder: where they are.
        scores: validation scores, a row a step.
        stops: for each score, its best ``step``, that ``checkpoint``, and its ``validation`` value.
        test_scores: if a test split was given, its scores at each of those steps.
    """

    folder: Path
    scores: pd.DataFrame
    stops: pd.DataFrame
    test_scores: pd.DataFrame | None


def evaluate_run(
    checkpoints: Sequence[PathLike],
    validation: Split,
    test: Split | None = None,
    patience: int = 0,
    evaluation: Evaluation | None = None,
    folder: PathLike | None = None,
) -> Stops:
    """Find a run's best step for each metric and for perplexity.

    Args:
        checkpoints: files named ``..._step_<n>.pt``.
        test: scored with the chosen checkpoints only.
        patience: as in :func:`onmt_clip4cap.selection.stops.find_stops`.
        folder: for tables, the plot and captions; by default ``<save_model>_stops``. A rerun into
            it does only what is new.
    """
    if patience < 0:
        raise InputError("--patience must be 0 or more")
    paths = _by_step(checkpoints)
    folder = Path(folder or re.sub(r"_step_\d+\.pt$", "_stops", str(paths[min(paths)])))
    with ExitStack() as stack:
        scorers = {
            name: stack.enter_context(
                closing(CheckpointScorer(split, evaluation or Evaluation(), folder / ".cache"))
            )
            for name, split in [("val", validation), ("test", test)]
            if split
        }
        scores = _score(paths, scorers["val"], folder, "val")
        steps = find_stops(scores, patience)
        chosen = {step: paths[step] for step in sorted(steps.values())}
        test_scores = _score(chosen, scorers["test"], folder, "test") if test else None

    stops = pd.DataFrame(
        [
            (name, step, str(paths[step].resolve()), scores[name][step])
            for name, step in steps.items()
        ],
        columns=["score", "step", "checkpoint", "validation"],
    ).set_index("score")
    write_text(folder / "stops.csv", stops.to_csv())
    plot_curves(scores, folder / "val_scores.png", steps)
    return Stops(folder, scores, stops, test_scores)


def _by_step(checkpoints: Sequence[PathLike]) -> dict[int, Path]:
    paths: dict[int, Path] = {}
    for path in map(Path, checkpoints):
        path.stat()  # a missing file is named as such
        if not (match := re.search(r"_step_(\d+)\.pt$", path.name)):
            raise InputError(f"{path} is not named ..._step_<n>.pt, as onmt_train names each step")
        if not paths.setdefault(int(match[1]), path).samefile(path):
            raise InputError(f"{paths[int(match[1])]} and {path} are the same step; give one run")
    return dict(sorted(paths.items()))


def _score(
    paths: Mapping[int, Path], scorer: CheckpointScorer, folder: Path, split: str
) -> pd.DataFrame:
    rows = {}
    for step, path in tqdm(paths.items(), desc=f"Scoring {split}", unit="checkpoint", disable=None):
        captions, rows[step] = scorer(path)
        write_hypotheses(folder / f"{split}_step_{step}.json", captions)
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("step")
    write_text(folder / f"{split}_scores.csv", table.to_csv())
    return table
