import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onmt_clip4cap.selection.stops import find_stops


def table(**columns):
    scores = pd.DataFrame(columns)
    return scores.set_axis(100 * (scores.index + 1))


@pytest.mark.parametrize(
    ("scores", "patience", "step"),
    [
        ([1, 3, 3, 2], 0, 200),  # the earliest of equals
        ([1, 3, 3, 2], 2, 300),  # with patience, the latest
        ([1, 3, 2, 2, 9], 2, 200),
        ([1, 3, 2, 2, 9], 3, 500),
        ([3, 2, 3, 2, 4], 2, 500),  # an equal score renews the patience
        ([0, 0, 0], 1, 300),
        ([5], 1, 100),
    ],
)
def test_the_tutorials_rule(scores, patience, step):
    assert find_stops(table(CIDEr=scores), patience) == {"CIDEr": step}


@given(st.lists(st.integers(1, 5), min_size=1, max_size=9), st.integers(0, 4))
def test_perplexity_is_best_when_lowest_in_any_order_of_rows(scores, patience):
    both = table(CIDEr=scores, perplexity=[10 - score for score in scores])
    stops = find_stops(both, patience)
    assert stops["CIDEr"] == stops["perplexity"]
    assert find_stops(both[::-1], patience) == stops
    assert both["CIDEr"][stops["CIDEr"]] == both["CIDEr"].loc[: stops["CIDEr"]].max()
