import os
import subprocess
import sys
from pathlib import Path

import pytest

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.storage.outputs import check_output
from onmt_clip4cap.storage.writing import write_text, written_aside


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("input.txt").write_text("a dog")
    Path("symbolic").symlink_to("input.txt")
    Path("hard").hardlink_to("input.txt")
    Path("film").write_bytes(b"\0\0\0\x20ftypisom")
    Path("model").write_bytes(b"PK\x03\x04")
    Path("notepad.txt").write_text("a dog", "utf-16")


@pytest.mark.parametrize(
    ("name", "formats", "chosen", "expected"),
    [
        ("a.JSON", ["text", "json"], None, "json"),
        ("a.out", ["text", "json"], None, "text"),
        ("a.txt", ["text", "json"], "json", "json"),
        ("a.htm", ["html"], None, "html"),
        ("notepad.txt", ["text"], None, "text"),
        ("model", ["checkpoint"], None, "checkpoint"),
        ("/dev/stdout", ["text", "srt"], "srt", "srt"),
    ],
)
def test_the_name_decides_the_format(name, formats, chosen, expected):
    assert check_output(name, ["input.txt", None], formats, chosen) == expected


@pytest.mark.parametrize(
    ("name", "formats", "chosen", "message"),
    [
        ("./input.txt", ["text"], None, "one of the inputs"),
        ("symbolic", ["text"], None, "one of the inputs"),
        ("hard", ["text"], None, "one of the inputs"),
        ("film", ["text"], None, "holds a video"),
        ("model", ["json"], None, "holds a checkpoint"),
        ("film", ["checkpoint"], None, "holds a video"),
        ("new.MP4", ["srt"], None, "name of a video file"),
        ("a.tex", ["html"], None, "name of a tex file, but the output is html"),
        ("a.txt", ["html"], None, "name of a text file"),
        ("a.json", ["json", "srt"], "srt", "but the output is srt"),
        (".", ["text"], None, "is a folder"),
    ],
)
def test_an_output_that_would_lose_or_mislead_is_refused(name, formats, chosen, message):
    with pytest.raises(InputError, match=message):
        check_output(name, ["input.txt"], formats, chosen)


def test_a_replaced_file_keeps_its_permissions():
    Path("input.txt").chmod(0o600)
    write_text("input.txt", "new")
    assert Path("input.txt").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1"])
def test_standard_output_is_appended_to_as_the_shell_asked(name):
    code = f"from onmt_clip4cap.storage.writing import *; write_text({name!r}, ' runs')"
    with Path("input.txt").open("a") as log:
        subprocess.run([sys.executable, "-c", code], stdout=log, check=True)
    assert Path("input.txt").read_text() == "a dog runs"


def test_a_synced_file_is_on_disk_before_it_takes_its_name(monkeypatch):
    seen = []
    monkeypatch.setattr(os, "fsync", lambda _: seen.append(Path("input.txt").read_text()))
    with written_aside("input.txt", synced=True) as stream:
        stream.write(b"new")
    assert seen == ["a dog", "new"]
