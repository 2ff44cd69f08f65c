import csv
import json
import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st
from metrics import oracle

from onmt_clip4cap.corpora.annotations import read_references
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.metrics.tokenizer import tokenize, tokenize_all

EXAMPLES = {
    "A man, in a T-shirt, DOESN'T pay $5.": "a man in a t-shirt does n't pay $ 5",
    'The dog\'s "big" day (out) [hi]!': "the dog 's big day -lrb- out -rrb- -lsb- hi -rsb-",
    "Café — naïve… it’s 5:30 p.m. in the U.S.": "café naïve it 's 5:30 p.m. in the u.s.",
    "Mr. Bean cannot add 1 1/2 and/or 1,000": "mr. bean can not add 1\xa01/2 and/or 1,000",
    "a ||| b": "a | | | b",
    "R&B in the '90s, gonna be <unk>": "r&b in the '90s gon na be <unk>",
    "一只狗 🐕 नमस्ते": "一只狗 नमस्ते",
    " ... ": "",
}
WORDS = """
a A The dog I it don't DON'T can't cannot Gonna wanna 's ’s 're n't n’t o'clock O'Neil ma'am y'all
'em 'n' 1 5 12 100 2015 3.5 1,000 1/2 5:30 90s '90s '99 tv t.v. U.S. u.s a.m. Mr. dr etc etc. no. No
st. inc co. vs. Miss x B b. é café 中文 नमस्ते R&B &amp; &quot; &lt; &apos; &#39; www.example.com
example.org http://example.org/c me@example.org <unk> </b> com 3d mp3 t-shirt and/or pro anti d l ol
c s t n ... -- |||
"""
PIECES = [*WORDS.split(), *string.punctuation * 2, *"’‘“”–—…£€½°™\ufeff\xad😀«»²"]


def differences(captions):
    expected = oracle.tokenized({"all": captions})["all"]
    rows = zip(captions, expected, tokenize_all(captions), strict=True)
    return [row for row in rows if row[1] != row[2]]


@pytest.mark.parametrize(("caption", "tokens"), EXAMPLES.items())
def test_examples(caption, tokens):
    assert tokenize(caption) == tokens


@oracle.needs_java
def test_random_mixes_of_words_and_symbols_get_pycocoevalcaps_tokens():
    rng = random.Random(0)
    mixes = [
        "".join(piece + rng.choice(["", " "]) for piece in rng.choices(PIECES, k=rng.randint(1, 6)))
        for _ in range(10_000)
    ]
    assert differences([*(mix.strip() for mix in mixes), *EXAMPLES]) == []


@oracle.needs_java
def test_every_public_caption_gets_pycocoevalcaps_tokens(shared):
    data = shared / "data"
    patterns = ["msrvtt/*.json", "coco/*.json", "msvd/*/*caption*.pkl", "msvd/*/sents_*.txt"]
    files = [file for pattern in patterns for file in sorted(data.glob(pattern))]
    captions = [text for file in files for refs in read_references(file).values() for text in refs]
    for file in data.glob("msvd/corpus-csv/*.csv"):
        with file.open(newline="") as rows:
            captions += [row["Description"] for row in csv.DictReader(rows)]
    for file in data.glob("predictions/*/*.json"):
        captions += [row["caption"] for row in json.loads(file.read_text())]
    assert len(captions) > 500_000
    assert differences([" ".join(text.split()) for text in dict.fromkeys(captions)]) == []


def test_a_last_initial_keeps_its_full_stop_unless_a_sentence_follows():
    captions = ["plan B.", "The plan B.", "the end"]
    assert tokenize_all(captions) == ["plan b", "the plan b.", "the end"]


@pytest.mark.parametrize("space", ["\r", "\n", "\r\n", "\v", "\f", "\u2028", "\x85", "\t", "  "])
@pytest.mark.parametrize("caption", ["a dog runs", "A dog, at 1 1/2."])
def test_a_line_break_is_a_space(caption, space):
    assert tokenize(caption.replace(" ", space) + space) == tokenize(caption)


@given(st.text())
def test_any_text_gives_one_line_of_tokens(caption):
    tokens = tokenize(caption)
    assert len(tokens.splitlines()) <= 1
    assert tokens == " ".join(filter(None, tokens.split(" ")))


def test_an_overlong_caption_is_refused():
    with pytest.raises(InputError, match="may have 10,000 characters.* has 12,000"):
        tokenize("dog " * 3000)
