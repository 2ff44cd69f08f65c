import pytest
from hypothesis import given
from hypothesis import strategies as st

from onmt_clip4cap.decoding.style import Style
from onmt_clip4cap.errors import InputError


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("a owl is in an tree", "An owl is in a tree."),
        ("an unicorn has a umbrella for a hour", "A unicorn has an umbrella for an hour."),
        ("a view of paris on tv", "A view of Paris on TV."),
        ("plan a", "Plan a."),
        ("écran vert", "Écran vert."),
        ("", ""),
    ],
)
def test_sentences(caption, expected):
    assert Style(spellings={"paris": "Paris", "tv": "TV"}).sentence(caption) == expected


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("a cat is playing with a cat", "a cat is playing"),
        ("two cats are playing with a cat", "two cats are playing"),
        ("a man is is talking", "a man"),
        ("a man is talking to another man", None),
        ("a woman is singing and a man is dancing", None),
    ],
)
def test_stutters(caption, expected):
    assert Style().without_stutter(caption) == (expected or caption)
    assert Style(avoids_repeats=False).without_stutter(caption) == caption


@given(st.lists(st.sampled_from(["a", "cat", "dog", "is", "with", "runs"]), min_size=1))
def test_what_is_left_is_a_start_of_the_caption_that_names_nothing_twice(words):
    left = Style().without_stutter(" ".join(words)).split()
    assert left and left == words[: len(left)]
    assert max(map(left.count, ["cat", "dog", "runs"])) <= 1


def test_a_misshapen_record_is_refused():
    with pytest.raises(InputError, match="m.pt's record of its sentence style"):
        Style.from_dict(vars(Style()) | {"spellings": {"a": 1}}, "m.pt")
