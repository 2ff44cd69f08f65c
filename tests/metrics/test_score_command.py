import json
import subprocess
import sys
from pathlib import Path

import pytest
from metrics import oracle

from onmt_clip4cap.cli.main import main
from onmt_clip4cap.metrics.scoring import Scorer

REFERENCES = {"a": ["a dog runs", "a dog plays"], "b": ["a man sings"], "c": ["two cats sleep"]}
HYPOTHESES = {"a": "a dog runs far", "b": "a man talks", "c": "two cats"}


def write_references(references):
    rows = [{"image_id": v, "caption": text} for v, refs in references.items() for text in refs]
    Path("refs.json").write_text(json.dumps({"annotations": rows}))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_references(REFERENCES)
    oracle.write_results(Path("hyp.json"), HYPOTHESES)
    Path("list").write_text("a.npy\nb.npy\nc.npy\n")


@pytest.fixture
def score(capsys):
    def run(*arguments, refs="refs.json"):
        main(["score", *arguments, "--refs", refs, "--json"])
        return json.loads(capsys.readouterr().out)

    return run


def expected(videos):
    scorer = Scorer({video: REFERENCES[video] for video in videos})
    scores = scorer.score({video: HYPOTHESES[video] for video in videos})
    return scores.overall | {
        "signature": scores.signature,
        "scale": "x1, as in pycocoevalcap; papers print x100",
        "split": "unknown",
    }


def test_json_has_pycocoevalcaps_keys_and_each_videos_scores_can_be_kept(score):
    printed = score("hyp.json", "--per-video", "each.json")
    assert list(printed) == [
        "Bleu_1",
        "Bleu_2",
        "Bleu_3",
        "Bleu_4",
        "ROUGE_L",
        "CIDEr",
        "signature",
        "scale",
        "split",
    ]
    assert printed == expected("abc")
    assert json.loads(Path("each.json").read_text())["b"]["ROUGE_L"] == pytest.approx(2 / 3)


def test_the_table_is_times_100_and_says_so(capsys):
    main(["score", "hyp.json", "--refs", "refs.json", "--metrics", "rouge"])
    row, note = capsys.readouterr().out.splitlines()
    assert row.split() == ["ROUGE-L", f"{100 * expected('abc')['ROUGE_L']:.2f}"]
    assert "×100" in note


def test_a_crlf_text_file_with_stray_line_breaks_scores_the_same(score):
    Path("hyp.txt").write_bytes("a\rdog\vruns\ffar\r\na\u2028man talks\r\ntwo cats\r\n".encode())
    assert score("hyp.txt", "--videos", "list") == expected("abc")


def test_empty_captions_are_scored_and_counted(score, caplog):
    Path("hyp.txt").write_text("a dog runs\n\n\n")
    assert score("hyp.txt", "--videos", "list")["ROUGE_L"] == pytest.approx(1 / 3)
    assert "hyp.txt: 2 of 3 captions are empty" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("hyp.txt", "", ["--videos", "list"], "hyp.txt is empty"),
        ("hyp.json", "[]", [], "hyp.json is empty"),
        ("hyp.txt", "a dog\na man\n", ["--videos", "list"], "2 lines .* 3 videos"),
        ("hyp.txt", "a dog\na man\na cat\n", [], "--videos"),
        ("hyp.json", json.dumps([{"image_id": "a", "caption": "x"}] * 2), [], "one caption for a"),
        ("hyp.json", '[{"image_id": "v", "caption": "x"}]', [], "hyp.json are not in refs.json: v"),
        ("hyp.txt", "a\nb\nc\n", ["--videos", "list", "--per-video", "refs.json"], "the inputs"),
    ],
)
def test_bad_input_is_refused(score, name, content, options, message):
    Path(name).write_text(content)
    with pytest.raises(SystemExit, match=message):
        score(name, *options)


def test_part_of_the_references_is_scored_only_when_asked_for(score):
    Path("list").write_text("b\na\n")
    assert score("hyp.json", "--videos", "list") == expected("ab")
    oracle.write_results(Path("part.json"), {video: HYPOTHESES[video] for video in "ab"})
    assert score("part.json", "--partial") == expected("ab")
    with pytest.raises(SystemExit, match=r"2 of the 3 videos in refs.json \(not for c\)"):
        score("part.json")


def test_a_split_that_a_table_marks_must_be_whole(score):
    rows = ["video,caption,split", "a,a dog,test", "b,a man,test", "c,a cat,test", "d,a fox,train"]
    Path("refs.csv").write_text("\n".join(rows))
    assert score("hyp.json", refs="refs.csv")["signature"].startswith("videos:3|")
    oracle.write_results(Path("hyp.json"), {"a": "a dog", "b": "a man"})
    with pytest.raises(SystemExit, match="not a whole split"):
        score("hyp.json", refs="refs.csv")


@pytest.mark.parametrize(
    ("refs", "videos", "split"),
    [
        ("refs.csv", "a\nb", "val"),
        ("refs.csv", "a", "part of val"),
        ("refs.csv", "a\nc", "unknown"),
        ("test.refs.json", "a\nb\nc", "test"),
        ("test.refs.json", "a\nb", "part of test"),
    ],
)
def test_the_split_is_stated(score, refs, videos, split):
    Path("refs.csv").write_text("video,caption,split\na,a dog,dev\nb,a man,Val\nc,a cat,test\n")
    Path("refs.json").rename("test.refs.json")
    Path("list").write_text(videos)
    assert score("hyp.json", "--videos", "list", refs=refs)["split"] == split


def test_one_video_gets_every_default_metric_but_cider(score, caplog):
    Path("list").write_text("b\n")
    printed = score("hyp.json", "--videos", "list")
    assert (printed["ROUGE_L"], "CIDEr" in printed) == (pytest.approx(2 / 3), False)
    assert "CIDEr is left out: with one video" in caplog.text
    with pytest.raises(SystemExit, match="one video"):
        score("hyp.json", "--videos", "list", "--metrics", "bleu,rouge,cider")


@pytest.mark.parametrize(
    ("known_as", "named", "first", "end"),
    [("video", "video", 6513, 7010), ("video", "", 6513, 7010), ("vid", "vid", 1301, 1971)],
)
def test_a_standard_split_must_be_whole(score, known_as, named, first, end):
    write_references({f"{known_as}{number}": ["a dog"] for number in range(first - 5, end)})
    hypotheses = {f"{named}{number}": "a dog" for number in range(first, end)}
    oracle.write_results(Path("hyp.json"), hypotheses)
    printed = score("hyp.json")
    assert printed["signature"].startswith(f"videos:{end - first}|")
    assert printed["split"] == ("val" if first == 6513 else "test")
    hypotheses.popitem()
    oracle.write_results(Path("hyp.json"), hypotheses)
    with pytest.raises(SystemExit, match="not a whole split" if named else "not in refs.json"):
        score("hyp.json")


def test_scoring_and_voting_need_neither_java_nor_heavy_libraries():
    program = """
import sys
from onmt_clip4cap.cli.main import main
main(["score", "hyp.json", "--refs", "refs.json"])
main(["vote", "hyp.json", "hyp.json", "-o", "out.json", "--metrics", "bleu,rouge,cider"])
assert not {"torch", "onmt", "pandas", "scipy"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], env={"PATH": ""}, check=True)
