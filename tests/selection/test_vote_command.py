import json
import subprocess
import sys
from pathlib import Path

import pytest
from metrics import oracle

from onmt_clip4cap.cli.main import main

SYSTEMS = {
    "one": {"v": "a cat sleeps on a bed", "w": "a man sings a song"},
    "two": {"v": "a dog runs in a park", "w": "a man sings a song"},
    "three": {"w": "two cars race", "v": "a dog runs in a park"},
}
TEXT_FILES = [f"{name}.txt" for name in SYSTEMS]
JSON_FILES = [f"{name}.json" for name in SYSTEMS]
VAL_SCORES = ["--val-scores", *(f"{name}.val" for name in SYSTEMS)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("list").write_text("v\nw\n")
    for (name, captions), cider in zip(SYSTEMS.items(), [0.47, 0.3, 0.5], strict=True):
        oracle.write_results(Path(f"{name}.json"), captions)
        Path(f"{name}.txt").write_text(f"{captions['v']}\n{captions['w']}\n")
        Path(f"{name}.val").write_text(json.dumps({"CIDEr": cider, "Bleu_4": 0.4}))


def vote(*arguments, output="out.txt"):
    main(["vote", "-o", output, *arguments, "--metrics", "bleu,rouge"])
    return Path(output).read_text()


@pytest.mark.parametrize(
    "inputs",
    [
        TEXT_FILES,
        [*reversed(JSON_FILES), "--videos", "list"],
        ["three.json", "one.txt", "two.txt", "--videos", "list"],
    ],
)
def test_every_kind_of_input_gives_the_majority(inputs):
    assert vote(*inputs) == "a dog runs in a park\na man sings a song\n"


def test_a_json_name_gets_coco_results():
    assert json.loads(vote(*TEXT_FILES, "--videos", "list", output="out.json")) == [
        {"image_id": "v", "caption": "a dog runs in a park"},
        {"image_id": "w", "caption": "a man sings a song"},
    ]


@pytest.mark.parametrize(
    "inputs",
    [
        ["a.json", "a.json"],
        ["a.json", "a.json", "--videos", "ids"],
        ["one.txt", "a.json", "--videos", "ids"],
    ],
)
def test_ids_keep_their_type(inputs):
    oracle.write_results(Path("a.json"), {7: "a dog", "8": "a cat"})
    Path("ids").write_text("7\n8\n")
    assert [row["image_id"] for row in json.loads(vote(*inputs, output="out.json"))] == [7, "8"]


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv", "out.srt", "out.mp4", "out.pt"])
def test_a_name_that_promises_another_format_is_refused(name):
    with pytest.raises(SystemExit, match=f"{name} is the name of a .* text or json"):
        vote(*TEXT_FILES, output=name)
    assert not Path(name).exists()


def test_a_choice_is_explained(capsys):
    vote(*JSON_FILES, "--explain", "w", output="out.json")
    _, headings, *rows = capsys.readouterr().out.splitlines()
    assert headings.split() == ["importance", "BLEU-4", "ROUGE-L"]
    assert " ".join(rows[0].split()) == "* 100.00 100.00 100.00 one.json: a man sings a song"
    assert " ".join(rows[2].split()) == "0.00 0.00 0.00 three.json: two cars race"


def test_weak_models_are_dropped_and_ties_go_to_the_best(caplog):
    Path("three.txt").write_text("a bird flies to a tree\ntwo cars race very fast\n")
    assert vote(*TEXT_FILES, *VAL_SCORES) == Path("three.txt").read_text()
    assert "Dropping two.txt (cider 30.00)" in caplog.text


@pytest.mark.parametrize(
    ("options", "dropped"),
    [
        (["--min-ratio", "0.5"], []),
        (["--min-ratio", "0", "--keep", "2"], ["two.txt"]),
        (["--rank-by", "bleu", "--keep", "2"], ["three.txt"]),
    ],
)
def test_the_rule_for_dropping_can_be_changed(caplog, options, dropped):
    vote(*TEXT_FILES, *VAL_SCORES, *options)
    assert [line.split()[1] for line in caplog.messages if "Dropping" in line] == dropped


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["one.txt"], "two systems or more"),
        (["one.json", "short.json", "-o", "out.json"], "in one.json are not in short.json: w"),
        (["one.txt", "short.txt"], "short.txt has 1 lines but one.txt has 2"),
        (["one.json", "two.txt", "-o", "out.json"], "two.txt .*--videos"),
        (JSON_FILES, "one.json names its videos, but out.txt .*--videos"),
        (["one.txt", "table.txt"], "table.txt names its videos"),
        (["one.txt", "out.txt"], "out.txt is one of the inputs"),
        ([*TEXT_FILES, "--explain", "x"], "--explain are not in one.txt: x"),
        ([*JSON_FILES, "--keep", "2"], "need --val-scores"),
        ([*JSON_FILES, *VAL_SCORES[:-1]], "3 files of hypotheses, but 2 of validation scores"),
        ([*JSON_FILES, *VAL_SCORES, "--rank-by", "spice"], "one.val has no SPICE"),
        ([*JSON_FILES, *VAL_SCORES[:-1], "typed.val"], "typed.val has no CIDEr"),
        ([*JSON_FILES, *VAL_SCORES, "--min-ratio", "1"], "only three.json is left"),
        ([*JSON_FILES, *VAL_SCORES, "--min-ratio", "90"], "from 0 to 1"),
        ([*JSON_FILES, *VAL_SCORES, "--keep", "-1"], "2 or more"),
    ],
)
def test_bad_input_is_refused_and_the_output_left_alone(arguments, message):
    oracle.write_results(Path("short.json"), {"v": "a dog"})
    Path("short.txt").write_text("a dog\n")
    Path("table.txt").write_text("2\ta man\n1\ta dog\n")
    Path("typed.val").write_text('{"CIDEr": "n/a"}')
    Path("out.txt").write_text("as\nbefore\n")
    with pytest.raises(SystemExit, match=message):
        vote(*arguments)
    assert Path("out.txt").read_text() == "as\nbefore\n"


def test_without_java_the_default_vote_does_not_fall_back_on_other_metrics(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(SystemExit, match="SPICE needs Java"):
        main(["vote", *JSON_FILES, "-o", "out.json"])
    assert not Path("out.json").exists()


@oracle.needs_java
def test_the_benchmark_runs_and_both_sides_agree():
    Path("refs.csv").write_text("video,caption\nv,A dog runs.\nw,A man sings.\n")
    script = Path(__file__).parents[2] / "recipes/benchmarks/scoring.py"
    command = [sys.executable, script, *JSON_FILES, "--refs", "refs.csv", "--repeats", "1"]
    table = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "score, 2 videos" in table
    assert "vote, 3 systems, 2 videos" in table
