import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from metrics import oracle

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.metrics import java
from onmt_clip4cap.metrics.comparison import Captions, Comparison
from onmt_clip4cap.metrics.scoring import Scorer
from onmt_clip4cap.metrics.spice import Spice

PAIRS = [
    ("a man plays a guitar", ["a man is playing a red guitar", "someone plays music on a stage"]),
    ("an automobile drives on a road", ["a car drives down the street", "two cars race"]),
    ("a woman slices an onion at the café", ["a woman cuts a tomato in the café"]),
    ("", ["a dog runs"]),
]
REFERENCES = {str(index): references for index, (_, references) in enumerate(PAIRS)}
HYPOTHESES = {str(index): hypothesis for index, (hypothesis, _) in enumerate(PAIRS)}
VERSION = """[ "$1" = -version ] && { echo 'openjdk version "17.0.1"' >&2; exit; }"""


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    """Put a shell script first on PATH as ``java``."""

    def install(script):
        (tmp_path / "java").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "java").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    return install


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, but for SPICE's jars."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = tmp_path / "onmt-clip4cap/spice"
    folder.mkdir(parents=True)
    (folder / "jars").symlink_to(oracle.JARS)
    return folder


def is_running(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and "zombie" not in status.read_text()


def assert_scores(scores, key, expected):
    overall, each = expected
    assert scores.overall[key] == pytest.approx(overall)
    assert [row[key] for row in scores.per_video.values()] == pytest.approx(each)


@oracle.needs_java
def test_meteor_equals_pycocoevalcaps_in_any_locale_and_takes_bars_as_text(monkeypatch):
    expected = oracle.meteor(PAIRS)
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=it -Duser.country=IT")
    monkeypatch.setenv("_JAVA_OPTIONS", "-Duser.language=de")
    with Scorer(REFERENCES, ["meteor"]) as scorer:
        assert_scores(scorer.score(HYPOTHESES), "METEOR", expected)
        # As a separator, the bars would make "a dog runs" the hypothesis, or its own reference.
        for caption in ["a cat ||| a dog runs", "<!a ||| a cat ||| a cat ||| > a dog runs"]:
            barred = scorer.score(HYPOTHESES | {"3": caption}).per_video["3"]
            spaced = scorer.score(HYPOTHESES | {"3": caption.replace("|", " | ")}).per_video["3"]
            assert 0 < barred["METEOR"] == spaced["METEOR"] < 1


@oracle.needs_spice
def test_spice_equals_its_own_command_line_and_parses_a_caption_once(cache, monkeypatch):
    expected = oracle.spice(PAIRS)
    parsed, parse = [], Spice._parse
    monkeypatch.setattr(Spice, "_parse", lambda self, new: parsed.extend(new) or parse(self, new))
    with Scorer(REFERENCES, ["spice"]) as scorer, Scorer(REFERENCES, ["spice"]) as other:
        assert_scores(scorer.score(HYPOTHESES), "SPICE", expected)
        assert_scores(other.score(HYPOTHESES), "SPICE", expected)
        scorer.score(dict.fromkeys(REFERENCES, "a bird flies"))
        with pytest.raises(InputError, match="SPICE takes captions of up to 200 words"):
            scorer.score(dict.fromkeys(REFERENCES, "dog " * 201))
    assert len(parsed) == len(set(parsed)) == 11


@oracle.needs_spice
@pytest.mark.slow
def test_spices_store_survives_a_killed_run_and_two_runs_at_once(cache):
    program = """
import os, signal, sys
from onmt_clip4cap.metrics.scoring import Scorer
from onmt_clip4cap.metrics.spice import Spice
references = {str(n): [f"a man holds {n} red balls"] for n in range(200)}
parse, batches = Spice._parse, []
def parse_or_die(self, captions):
    batches.append(captions)
    if sys.argv[1] == "die" and len(batches) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return parse(self, captions)
Spice._parse = parse_or_die
with Scorer(references, ["spice"]) as scorer:
    assert scorer.score({v: refs[0] for v, refs in references.items()}).overall["SPICE"] == 1
"""

    def start(fate):
        return subprocess.Popen([sys.executable, "-c", program, fate])

    def n_stored():
        with closing(sqlite3.connect(cache / "parses-v1.sqlite")) as store:
            return store.execute("SELECT count(*) FROM parses").fetchone()[0]

    assert (start("die").wait(), n_stored()) == (-signal.SIGKILL, 64)
    assert [run.wait() for run in [start("live"), start("live")]] == [0, 0]
    assert n_stored() == 200


@oracle.needs_spice
def test_a_damaged_store_is_named(cache):
    (cache / "parses-v1.sqlite").write_text("not a database" * 20)
    comparison = Comparison(Captions([["a dog"]]), Captions([["a dog"]]))
    with closing(Spice()) as spice, pytest.raises(InputError, match="sqlite: .* safe to delete"):
        spice(comparison)


@pytest.mark.parametrize("metric", ["meteor", "spice"])
def test_no_java_is_an_error_with_the_remedy(monkeypatch, metric):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match=f"{metric.upper()} needs Java.*apt install"):
        Scorer(REFERENCES, ["bleu", metric])


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("exit 0", "stopped without an answer for METEOR; put a working Java"),
        (f"{VERSION}; echo 'no heap' >&2; exit 1", "stopped .*last messages: no heap"),
        (f"{VERSION}; yes hello", "unreadable answer .*hello"),
        (f"{VERSION}; yes 'long message' | head -c 1000000 >&2", "stopped .*long message"),
    ],
)
def test_a_broken_java_is_an_error(fake_java, script, message):
    fake_java(script)
    with pytest.raises(InputError, match=message), Scorer(REFERENCES, ["meteor"]) as scorer:
        scorer.score(HYPOTHESES)


@pytest.mark.parametrize("prelude", ["true", VERSION])
def test_a_silent_java_is_ended_with_its_children(fake_java, tmp_path, monkeypatch, prelude):
    monkeypatch.setattr(java, "START_SECONDS", 1)
    monkeypatch.setattr(java, "ANSWER_SECONDS", 1)
    fake_java(f"{prelude}; sleep 600 & echo $$ $! > '{tmp_path}/pids'; wait")
    references = {"0": ["dog " * 2000] * 20}  # more than a pipe holds, so writing waits too
    with pytest.raises(InputError, match="no answer in 1 s"), Scorer(references, ["meteor"]) as s:
        s.score({"0": "a dog"})
    assert not any(map(is_running, (tmp_path / "pids").read_text().split()))


def test_an_answer_cut_short_by_ctrl_c_is_not_taken_for_the_next(fake_java):
    def interrupt(line):
        raise KeyboardInterrupt

    fake_java("read question; echo 1; echo 2; cat")
    with closing(java.JavaProcess("METEOR", [])) as process:
        with pytest.raises(KeyboardInterrupt):
            process.ask("first", interrupt, n_lines=2)
        with pytest.raises(InputError, match="stopped without an answer"):
            process.ask("second", float)


def test_missing_jars_name_the_setup_command_and_leave_no_meteor(fake_java, cache, monkeypatch):
    fake_java(f"{VERSION}; exec {shutil.which('cat')}")
    (cache / "jars").unlink()
    started, popen = [], subprocess.Popen

    def record(*arguments, **options):
        started.append(popen(*arguments, **options))
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", record)
    with pytest.raises(InputError, match="corenlp-3.6.0.jar.*run 'clip4cap setup spice'"):
        Scorer(REFERENCES, ["meteor", "spice"])
    assert any("-stdio" in process.args for process in started)
    assert not any(is_running(process.pid) for process in started)
