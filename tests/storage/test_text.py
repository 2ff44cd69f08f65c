import os
import unicodedata

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.storage import text as files
from onmt_clip4cap.storage.text import one_line, read_lines, read_text
from onmt_clip4cap.storage.writing import write_text

WORDS = "a dog café niño Größe собака 一只狗 犬が走る कुत्ता 🐶 5€ don’t ||| <b> ### Ã© \x0b \u2028"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_give_the_same_lines(tmp_path, encoding, line_end):
    lines = ["un garçon boit un café à 5 €", "", "a dog’s toy"]
    (tmp_path / "a").write_bytes((line_end.join(lines) + line_end).encode(encoding))
    assert read_lines(tmp_path / "a") == lines


@given(st.lists(st.sampled_from([*WORDS.split(" "), "\n"]), max_size=30).map(" ".join))
@example("20°C\n")
@example("GIF89a.npy\n")
@example("~{ab~}\n")
@example("# coding: latin-1\ncafé\n")
@example("a dog\n" * 50_000 + "café\n")
@example("video,caption\r\n0,é狗\r\n")
def test_utf8_is_always_read_as_utf8(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "utf8.txt"
    path.write_bytes(text.encode())
    assert read_text(path) == text


@pytest.mark.parametrize("stray", ["\r", "\x0b", "\x0c", "\u2028", "\x85"])
def test_a_stray_break_does_not_end_a_line(tmp_path, stray):
    write_text(tmp_path / "a", f"a dog{stray}runs\na cat\n")
    assert read_lines(tmp_path / "a") == ["a dog runs", "a cat"]


@given(st.text() | st.text("a \t\n\xa0\u2028\x1f"))
def test_one_line_is_compose_split_and_join(text):
    assert one_line(text) == " ".join(unicodedata.normalize("NFC", text).split())


@pytest.mark.parametrize(
    ("encoding", "caption"),
    [
        ("cp1250", "Mały pies biegnie po łące"),
        ("cp1250", "Žena vaří oběd"),
        ("iso8859-2", "Kobieta śpiewa piosenkę"),
        ("cp1251", "Кот спит"),
        ("cp1251", "Я иду"),
        ("cp1252", "Ein Mädchen läuft"),
        ("cp1253", "Ένας σκύλος τρέχει"),
        ("cp1254", "Adam şarkı söylüyor"),
        ("gbk", "一只狗在草地上跑"),
        ("cp932", "犬が走っている"),
    ],
)
def test_a_code_page_is_recognised_and_its_words_are_quoted(tmp_path, caplog, encoding, caption):
    text = f"video,caption\nv1,{caption}\n"
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a") == text
    assert [word for word in caption.split() if not word.isascii()][-1] in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_unicode_is_read_in_silence(tmp_path, caplog, encoding):
    (tmp_path / "a").write_text("un café\n", encoding)
    assert (read_text(tmp_path / "a"), caplog.text) == ("un café\n", "")


@pytest.mark.parametrize("content", [bytes(range(255)) * 9, "café, café".encode()[:-1]])
def test_what_is_not_text_is_refused(tmp_path, content):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(InputError, match="not text"):
        read_text(tmp_path / "a")


def test_an_endless_file_is_refused(monkeypatch):
    monkeypatch.setattr(files, "MAX_INPUT_BYTES", 2**21)
    with pytest.raises(InputError, match="limit of 2 MiB"):
        read_text("/dev/zero")


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    (tmp_path / "a").touch()
    os.truncate(tmp_path / "a", files.MAX_INPUT_BYTES + 1)
    with pytest.raises(InputError, match="limit of 1024 MiB"):
        read_text(tmp_path / "a")
