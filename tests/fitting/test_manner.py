import pytest
from hypothesis import given
from hypothesis import strategies as st

from onmt_clip4cap.corpora.cleaning import clean
from onmt_clip4cap.fitting.manner import style_of


@pytest.mark.parametrize(
    "captions",
    [
        ["A dog runs to Anna.", "Anna has an iPhone.", "BMW makes a car."],
        ["add the oil", "stir in the Parmesan"],
        ["Der Hund läuft zur Straße!", "Über die Straße läuft ein Hund!"],
        ["狗 在 跑。", "猫 在 睡觉。"],
        ["Look at O'Brien's T-shirt", "Look again"],
    ],
)
def test_the_users_captions_come_back_as_they_were_written(captions):
    style = style_of(captions, captions[0].isascii(), {})
    assert [style.sentence(clean(text)) for text in captions] == captions


@given(st.lists(st.lists(st.sampled_from(["dog", "Rex", "TV", "runs"]), min_size=1), min_size=1))
def test_any_consistent_writer_is_matched(word_lists):
    captions = [f"The {' '.join(words)}." for words in word_lists]
    style = style_of(captions, True, {})
    assert [style.sentence(clean(text)) for text in captions] == captions


def test_the_starts_names_are_kept_unless_the_user_writes_them_otherwise():
    known = {"paris": "Paris", "china": "China"}
    assert style_of(["A china cup."], True, known).sentence("in paris china") == "In Paris china."
    assert style_of(["a cup"], True, known).sentence("in paris") == "in paris"


def test_a_word_may_recur_if_it_does_for_the_user():
    assert style_of(["a dog runs", "a cat and a dog"], True, {}).avoids_repeats
    assert not style_of(["a dog runs", "a red dog and a red cat"], True, {}).avoids_repeats
