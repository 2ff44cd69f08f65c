"""Plotting scores against steps, or against the number of models."""

import math
from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from onmt_clip4cap.metrics.names import printed_name
from onmt_clip4cap.selection.stops import PERPLEXITY
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.writing import written_aside


def plot_curves(
    scores: pd.DataFrame, path: PathLike, marks: Mapping[str, int] | None = None
) -> None:
    """Write a PNG with a panel for each column, and ring the row that ``marks`` gives it."""
    n_columns = min(len(scores.columns), 4)
    n_rows = math.ceil(len(scores.columns) / n_columns)
    figure = Figure(figsize=(3.4 * n_columns, 2.7 * n_rows), layout="constrained")
    for number, (name, column) in enumerate(scores.items(), start=1):
        title, values = name, column
        if name != PERPLEXITY:
            title, values = f"{printed_name(name)} ×100", 100 * column
        panel = figure.add_subplot(n_rows, n_columns, number, xlabel=scores.index.name)
        panel.plot(values, marker=".")
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        if marks:
            panel.plot(
                marks[name], values[marks[name]], "o", color="tab:red", fillstyle="none", ms=11
            )
            title = f"{title}: {scores.index.name} {marks[name]}"
        panel.set_title(title)
    with written_aside(path) as stream:
        figure.savefig(stream, format="png")
