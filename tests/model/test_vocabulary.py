import pytest
from onmt.inputters import get_fields

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.model.vocabulary import Vocabulary, use_wordpieces


def wordpieces(name):
    fields = get_fields("vec", 0, 0)
    use_wordpieces(fields["tgt"].base_field, str(name))
    return Vocabulary(fields)


@pytest.fixture(scope="module")
def bert():
    return wordpieces("google-bert/bert-base-uncased")


def test_ids_are_berts(bert):
    assert (bert.pad_id, bert.unknown_id, bert.start_id, bert.end_id) == (0, 100, 101, 102)
    assert bert.encode(["A man's playing the ukulele.", "a café, 3D", "a snowman ☃ waves"]) == [
        [1037, 2158, 1005, 1055, 2652, 1996, 2866, 9307, 2571, 1012],
        [1037, 7668, 1010, 7605],
        [1037, 4586, 2386, 100, 5975],
    ]


@pytest.mark.parametrize(
    "caption",
    [
        "a man's playing the ukulele.",
        "the dogs' bowl, a t-shirt (red) and/or $3.50 at 10:30",
        "they don't know why!",
    ],
)
def test_pieces_turn_back_into_the_text(bert, caption):
    assert bert.decode([*bert.encode([caption])[0], bert.end_id]) == caption


def test_a_cased_vocabulary_keeps_capitals(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\nParis\nparis\n")
    assert wordpieces(tmp_path).encode(["Paris paris"]) == [[4, 5]]


def test_a_file_without_berts_special_tokens_is_refused(tmp_path):
    (tmp_path / "words.txt").write_text("a\n[UNK]\n")
    with pytest.raises(InputError, match=r"words.txt is not a BERT vocabulary: it lacks \[PAD\]"):
        wordpieces(tmp_path / "words.txt")
