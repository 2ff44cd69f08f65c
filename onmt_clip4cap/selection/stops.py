"""Choosing a run's best step for each score, by the rule of OpenNMT-py's vid2text tutorial."""

import pandas as pd

PERPLEXITY = "perplexity"  # the one score for which lower is better


def find_stops(scores: pd.DataFrame, patience: int = 0) -> dict[str, int]:
    """Return the best step of each column, in a table with a row a step.

    Args:
        patience: with 0, the best of all steps, and the earliest of equals. Otherwise the best
            up to where this many steps in a row were worse, and the latest of equals.
    """
    stops = {}
    for name, column in scores.sort_index().items():
        gains = -column if name == PERPLEXITY else column
        stops[str(name)] = _early_stop(gains, patience) if patience else int(gains.idxmax())
    return stops


def _early_stop(gains: pd.Series, patience: int) -> int:
    best, n_worse = gains.index[0], 0
    for step, gain in gains.items():
        best, n_worse = (step, 0) if gain >= gains[best] else (best, n_worse + 1)
        if n_worse == patience:
            break
    return int(best)
