import pytest
from hypothesis import given
from hypothesis import strategies as st

from onmt_clip4cap.corpora.cleaning import clean


@pytest.mark.parametrize(
    ("caption", "cleaned"),
    [
        ('A dog,running (fast). "Wow!"', "a dog running fast wow"),
        ("Don’t iron the man's T-shirt - 'ever'", "don't iron the man's t-shirt ever"),
        ("$3.50, 1,000 or 5% at 10:30.", "$3.50 1,000 or 5% at 10:30"),
        ("¿Un CAFE\u0301\ufeff?", "un café"),
        ("कुत्ता दौड़ता है।", "कुत्ता दौड़ता है"),
        ("一只狗，在跑。", "一只狗 在跑"),
        ("a <unk>\uffe8dog\0", "a unk dog"),
        ("...", "..."),
    ],
)
def test_cleaning(caption, cleaned):
    assert clean(caption) == cleaned


@given(st.text().filter(str.strip))
def test_a_cleaned_caption_is_one_line_that_is_not_empty(caption):
    assert clean(caption).splitlines() == [clean(caption)]
