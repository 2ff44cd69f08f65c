import errno
import os
import subprocess
import sys

import pytest

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.storage import check_format_version
from onmt_clip4cap.storage.writing import remove_partials, replace_files, write_text, written_aside


def test_a_failed_write_keeps_the_old_file_and_names_it(tmp_path):
    write_text(tmp_path / "a", "old")
    with pytest.raises(OSError) as caught, written_aside(tmp_path / "a") as stream:
        stream.write(b"new")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert caught.value.filename == str(tmp_path / "a")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a": "old"}


def test_a_killed_writer_leaves_only_a_hidden_file_that_can_be_cleared(tmp_path):
    script = f"""
import os
from onmt_clip4cap.storage.writing import written_aside
with written_aside({str(tmp_path / "a")!r}) as stream:
    stream.write(bytes(10**6))
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert [path.name[:3] for path in tmp_path.iterdir()] == [".a."]
    remove_partials(tmp_path, "a.*")
    assert list(tmp_path.iterdir()) == []


def test_writing_follows_a_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "a")
    write_text(tmp_path / "link", "one")
    replace_files({tmp_path / "link": "two"})
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "a").read_text() == "two"


def test_files_are_replaced_together_or_not_at_all(tmp_path):
    a, b, c = (tmp_path / name for name in "abc")
    replace_files({a: "old", b: "old", c: "old"})
    with pytest.raises(UnicodeEncodeError):
        replace_files({a: "new", b: "\ud83d"}, outdated=[c])
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"] * 3
    replace_files({a: "new", b: "new"}, outdated=[c])
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"] * 2


def test_files_that_would_not_change_are_left_in_place(tmp_path):
    replace_files({tmp_path / "a": "same"})
    with (tmp_path / "a").open() as reader:
        replace_files({tmp_path / "a": "same"}, outdated=[tmp_path / "absent"])
        assert os.fstat(reader.fileno()).st_nlink == 1


def test_an_interruption_never_leaves_old_files_beside_new_ones(tmp_path, monkeypatch):
    a, b = tmp_path / "a", tmp_path / "b"
    replace_files({a: "old", b: "old"})
    rename = os.replace

    def rename_and_stop(*names, **options):
        rename(*names, **options)
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", rename_and_stop)
    with pytest.raises(KeyboardInterrupt):
        replace_files({a: "new", b: "new"})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"]


def test_a_newer_format_is_refused():
    check_format_version("a", 1, supported=1)
    with pytest.raises(InputError, match="version 2.*upgrade"):
        check_format_version("a", 2, supported=1)
