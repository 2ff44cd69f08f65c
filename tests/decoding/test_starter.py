"""The model that ships, with its real image model."""

import csv
import json
import re
import subprocess

import numpy as np
import pytest
import torch
from matplotlib import cbook
from PIL import Image
from toy import lines, onmt, shell, write_lines

from onmt_clip4cap import STARTER, Captioner, Description
from onmt_clip4cap.cli.main import main
from onmt_clip4cap.corpora.cleaning import clean
from onmt_clip4cap.training.checkpoints import load_checkpoint

PORTRAIT = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
SENTENCE = r"[A-Z][\w' -]+\."


@pytest.fixture(scope="module")
def captioner():
    return Captioner()


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """A portrait; the same after and before 3 s of black; black alone; and noise."""
    folder = tmp_path_factory.mktemp("starter")
    portrait = ["-loop", "1", "-r", "2", "-t", "3", "-i", PORTRAIT]
    for name, source in {
        "portrait": portrait,
        "late": [*portrait, "-vf", "tpad=start_duration=3:stop_duration=3"],
        "black": ["-f", "lavfi", "-i", "color=black:r=2:d=3"],
        "noise": ["-f", "lavfi", "-i", "color=gray:r=2:d=3,noise=alls=100:allf=t+u"],
    }.items():
        subprocess.run(["ffmpeg", "-v", "error", *source, folder / f"{name}.mp4"], check=True)
    return folder


@pytest.fixture(autouse=True)
def folder(videos, monkeypatch):
    monkeypatch.chdir(videos)


def test_it_is_small_and_says_nothing_of_where_it_was_made():
    assert STARTER.stat().st_size <= 20_000_000
    paths = {str(x) for x in vars(load_checkpoint(STARTER)["opt"]).values() if "/" in str(x)}
    assert paths <= {"runs/onmt"}  # OpenNMT-py's default


def test_the_command_needs_only_a_video():
    finished = shell("clip4cap caption portrait.mp4")
    assert re.fullmatch(SENTENCE + "\n", finished.stdout)
    assert re.search(r"\b(woman|man|person|lady)\b", finished.stdout)


def test_blank_video_gets_no_caption_and_no_cue(captioner):
    described = {path.stem: x for path, x in captioner.describe_all(["black.mp4", "late.mp4"], 2)}
    assert described["black"] == captioner.describe("noise.mp4") == Description("", 0, [])
    assert captioner.caption(np.full((2, 40, 40, 3), 255, np.uint8)) == ""
    assert re.fullmatch(SENTENCE, described["late"].caption)
    assert [cue[:2] for cue in captioner.caption_segments("late.mp4", 3)] == [(3, 6)]
    assert not [*captioner.caption_segments("black.mp4", 1)]


def test_it_sees_the_edge_of_a_wide_frame(captioner):
    wide = Image.new("RGB", (1800, 600))
    assert not captioner.caption(wide)
    wide.paste(Image.open(PORTRAIT))
    assert captioner.caption(wide)


def test_candidates_differ_and_leave_the_caption_as_it_is(captioner):
    alone, among = (captioner.describe("portrait.mp4", candidates=n) for n in (0, 8))
    assert (among.caption, among.confidence) == (alone.caption, alone.confidence)
    assert among.candidates[0] == captioner.caption("portrait.mp4") and not alone.candidates
    assert len(set(among.candidates)) == 8 and 0 < among.confidence < 1
    assert all(re.fullmatch(SENTENCE, text) for text in among.candidates)


def test_json_and_csv_have_confidence_and_candidates(tmp_path):
    for name in ("a.json", "a.csv"):
        main(
            [
                "caption",
                "black.mp4",
                "--candidates",
                "2",
                "portrait.mp4",
                "-o",
                f"{tmp_path}/{name}",
            ]
        )
    black, portrait = json.loads((tmp_path / "a.json").read_text())
    assert (black["caption"], black["confidence"], black["candidates"]) == ("", 0, [])
    first, second = csv.DictReader(lines(tmp_path / "a.csv"))
    assert first["candidate_2"] == "" and float(second["confidence"]) == portrait["confidence"]
    assert [second["caption"], second["candidate_2"]] == portrait["candidates"]


def test_onmt_translate_runs_it_on_extracted_features(captioner, tmp_path, monkeypatch, capsys):
    main(["setup", "starter"])
    checkpoint, expected = capsys.readouterr().out.strip(), captioner.caption("portrait.mp4")
    features = f"-o {tmp_path} --backbone ViT-B-16-SigLIP2/webli --frames 4"
    main(f"extract portrait.mp4 {features}".split())
    monkeypatch.chdir(tmp_path)
    write_lines("list", ["portrait"])
    onmt("translate", f"-data_type vec -model {checkpoint} -src list -output out -n_best 5")
    assert clean(expected) in lines("out")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.pt portrait.mp4", "absent.pt"),
        ("absent portrait.mp4", "absent"),
        ("{nameless}", "is a checkpoint; name the videos"),
        ("{nameless} portrait.mp4", "is not a checkpoint from onmt_train"),
        ("portrait.mp4 --candidates 51", "from 0 to 50"),
        ("portrait.mp4 --candidates 2 --format srt", "no room for --candidates"),
    ],
)
def test_it_never_stands_in_for_a_checkpoint_and_bad_options_are_refused(
    arguments, message, tmp_path, capfd
):
    torch.save({}, tmp_path / "nameless")
    with pytest.raises(SystemExit, match=message):
        main(["caption", *arguments.format(nameless=tmp_path / "nameless").split()])
    assert not capfd.readouterr().out


@pytest.mark.slow
def test_it_names_most_subjects(captioner, shared):
    words = dict(csv.reader(lines(shared / "data/subjects/words.csv")))
    videos = sorted((shared / "data/subjects/videos").iterdir())
    named = [
        any(word in caption.lower() for word in words[path.stem].split())
        for path, caption in captioner.caption_all(videos)
    ]
    assert np.mean(named) >= 0.7
