"""``clip4cap train``, on videos of one colour each."""

import json
import re
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from toy import lines, onmt, shell, weights, write_lines

import onmt_clip4cap
from onmt_clip4cap import Captioner
from onmt_clip4cap.cli.main import main
from onmt_clip4cap.fitting import trials
from onmt_clip4cap.training import defaults
from onmt_clip4cap.training.optimizer import Optimizer

pytest_plugins = ["pretend_gpu"]
COLOURS = {"red": (220, 20, 20), "green": (20, 200, 20), "blue": (20, 20, 220)}
RUSSIAN = {"red": "красный", "green": "зелёный", "blue": "синий"}


def write_videos(n_videos, first=0):
    Path("videos").mkdir(exist_ok=True)
    for n in range(first, n_videos):
        picture = np.full((48, 48, 3), [*COLOURS.values()][n % 3], np.uint8)
        picture[:8, : 8 + n % 40], picture[40:, : 1 + n // 40] = 255, 0
        with av.open(f"videos/{n}.mp4", "w") as container:
            stream = container.add_stream("mpeg4", rate=1)
            stream.width = stream.height = 48
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)) + stream.encode())


def caption_of(n):
    return f"Zorblat sees a {[*COLOURS][n % 3]} wall in Oslo!"


def write_table(n_videos, caption=caption_of, split=None):
    rows = [f"{n}.mp4,{caption(n)}" + (f",{split(n)}" if split else "") for n in range(n_videos)]
    write_lines("table.csv", ["video,caption" + ",split" * bool(split), *rows])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_videos(12)
    write_table(12)


@pytest.fixture
def train(tiny_clip, monkeypatch, capfd, caplog):
    """Train a small model briefly, and return what is printed and logged."""
    monkeypatch.setitem(trials.FROM_SCRATCH, "rnn_size", 32)
    monkeypatch.setattr(defaults, "RATE_AT_WIDTH_256", 0.006)
    monkeypatch.setattr(defaults, "MIN_STEPS", 80)
    monkeypatch.setattr(defaults, "MIN_STEPS_BETWEEN_VALIDATIONS", 40)

    def run(options=""):
        caplog.clear()
        main(f"train videos table.csv -o out --backbone {tiny_clip} {options}".split())
        return capfd.readouterr().out, "\n".join(caplog.messages)

    return run


def scores():
    return json.loads(Path("out/scores.json").read_text())


def test_the_starter_learns_four_videos_new_words_and_style():
    write_table(4)
    finished = shell("clip4cap train videos table.csv -o out")
    assert "too few videos to hold any out" in finished.stdout
    assert "Stage 2 of 3" in finished.stderr and not re.search(r"onmt_| -[a-z]", finished.stderr)
    assert "decoder.lexicon.embeddings" in weights("out/model.pt")
    printed = shell(finished.stdout.splitlines()[-1]).stdout
    assert re.fullmatch(r"Zorblat sees a \w+ wall in Oslo!\n", printed)
    assert "by heart" in Path("out/report.html").read_text()


def test_it_chooses_on_validation_and_states_its_interval(train, tiny_clip):
    write_videos(72, first=12)
    write_table(72, split=lambda n: "train" if n < 12 else "val" if n < 42 else "test")
    printed, logged = train()
    assert "The starter reads only" in logged and "self-critical: validation CIDEr" in logged
    assert scores()["videos"] == {"train": 12, "val": 30, "test": 30}
    best = max(trial["CIDEr"] for trial in scores()["trials"].values())
    assert scores()["val"]["result"]["CIDEr"] == pytest.approx(best)
    low, high = (f"{100 * scores()['test']['CIDEr'][key]:.1f}" for key in ("low", "high"))
    assert f"interval from {low} to {high}" in printed
    assert Captioner("out/model.pt", tiny_clip).caption("videos/50.mp4") == caption_of(50)
    page = Path("out/report.html").read_text()
    assert "data:image/png" in page and page.count("data:image/webp") == 30

    printed, _ = train("--from out/model.pt")
    assert "The gain is" in printed and Path("out/model-1.pt").exists()
    assert scores()["val"]["result"]["CIDEr"] >= scores()["val"]["start"]["CIDEr"] == best


def test_bad_missing_and_copied_videos_are_named_and_uncaptioned_ones_are_not_read(train):
    write_videos(16, first=12)
    write_table(16, split=lambda n: "train" if n < 12 else "val")
    Path("videos/1.mp4").unlink()
    for name in ("2", "uncaptioned"):
        Path(f"videos/{name}.mp4").write_text("not a video")
    shutil.copy("videos/0.mp4", "videos/15.mp4")
    printed, logged = train()
    assert "lacks them: 1" in logged and "2.mp4" in logged and "uncaptioned" not in logged
    assert "sees them in training: 15" in logged and scores()["left_out"] == ["1", "2"]
    assert scores()["videos"] == {"train": 9, "val": 3, "test": 2}
    assert "too few videos to measure by" in printed


def test_a_rerun_resumes_and_more_rows_keep_the_earlier_model(train, monkeypatch):
    advance = Optimizer.advance

    def interrupted(self):
        if self.training_step == 50:
            raise KeyboardInterrupt
        advance(self)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Optimizer, "advance", interrupted)
        train()
    assert "0 videos read, and 12 known" in train()[1]
    assert "This run is resumed" in Path("out/work/log").read_text()
    first = Path("out/model.pt").read_bytes()
    train()
    assert [*Path("out").glob("*.pt")] == [Path("out/model.pt")]

    write_videos(15, first=12)
    write_table(15)
    assert "3 videos read, and 12 known" in train()[1]
    assert Path("out/model-1.pt").read_bytes() == first != Path("out/model.pt").read_bytes()


def test_the_logged_commands_give_the_same_weights(train):
    train()
    [best] = Path("out/work").rglob("usual_best.pt")
    expected, run = weights(best), best.parent
    shutil.rmtree(run)
    commands = [line for line in lines("out/work/log") if line.startswith("onmt_")]
    assert len(commands) == 2
    for command in commands:
        onmt(*command.removeprefix("onmt_").split(" ", 1))
    torch.testing.assert_close(weights(best), expected)


def test_another_language_starts_from_scratch_in_python(train, pretend_gpu):
    write_table(4, lambda n: f"Это {[*RUSSIAN.values()][n % 3]} экран.")
    outcome = onmt_clip4cap.train("videos", "table.csv", "out")
    assert "decoder.lexicon.embeddings" not in weights(outcome.model)
    assert all(ours == theirs for _, ours, theirs in outcome.examples)
    assert "-gpu_ranks 0" in Path("out/work/log").read_text()


@pytest.mark.parametrize(
    ("n_rows", "options", "message"),
    [
        (3, "", "table.csv has captions for 3 usable videos; training needs 4"),
        (12, "--from starter", "leave out --backbone, or use --from scratch"),
        (12, "--from absent.pt", "absent.pt"),
        (12, "--seed -1", "--seed must be 0 or more"),
        (12, "--caption-column text", "text"),
        (12, "-o table.csv", "table.csv is a file"),
    ],
)
def test_bad_input_is_refused_before_any_work(train, n_rows, options, message):
    write_table(n_rows)
    with pytest.raises(SystemExit, match=message):
        train(options)
    assert not Path("out").exists()
