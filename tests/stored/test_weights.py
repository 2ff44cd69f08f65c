"""Tuned weights that an earlier release wrote must keep opening, so never make the archive again.

``stored/tuned-1.tar.xz`` holds a tiny CLIP, eight generated videos with their captions, step 19 of
a 24-step ``vtm train`` run, and an export that carries the image tower of that run's ``best.pt``.
The files name their CLIP ``local-dir:/proc/self/cwd/clip``, which is right in any folder.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch

from onmt_clip4cap.cli.main import main
from onmt_clip4cap.extractors.backbones.tuned import load_weights
from onmt_clip4cap.features import read_features

COLOURS = ("blue", "green", "red", "white")
CLIP = "local-dir:/proc/self/cwd/clip"
TRAIN = f"vtm train --videos videos --captions train.csv --val-captions val.csv --backbone {CLIP}"
TRAIN += " --epochs 12 --batch-size 2 --learning-rate 0.01 --device cpu --precision fp32 -o run"
RED_FEATURES = [-1.163629, -0.752719, 0.397016, 0.072562, -0.783258, 0.213443, 2.139255, -0.40506]
LAST_PROJECTION = [0.054101, -0.16209, -0.27669, -0.304384, 0.046791, -0.220694, -0.406563]


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parent / "tuned-1.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["best.pt", "last.pt"])
def test_the_weights_open_whole(name):
    backbone, weights = load_weights(CLIP, f"run/{name}")
    assert weights.tuned_on == tuple(f"train_{colour}" for colour in COLOURS)
    saved = torch.load(f"run/{name}")["state_dict"]
    torch.testing.assert_close(backbone.model.state_dict(), saved, rtol=0, atol=0)


def test_the_weights_give_the_features_that_they_gave():
    options = f"--vtm run/best.pt --backbone {CLIP} --device cpu --precision fp32"
    main(f"extract videos/val_red.mkv -o features {options}".split())
    assert read_features("features/val_red.npy")[0] == pytest.approx(RED_FEATURES, abs=1e-4)
    assert '"f9bfe26a2d6c603f' in Path("features/manifest.json").read_text()


def test_the_export_captions_as_it_did(capsys):
    shutil.rmtree("run")
    videos = [f"videos/val_{colour}.mkv" for colour in COLOURS]
    main(["caption", "export.pt", *videos, "--backbone", "local-dir:clip", "--format", "json"])
    captions = [result["caption"] for result in json.loads(capsys.readouterr().out)]
    assert captions == [f"a {colour} wall" for colour in COLOURS]


def test_the_run_resumes_to_the_weights_that_it_ended_with():
    history, best = json.loads(Path("run/history.json").read_text()), Path("run/best.pt")
    best_bytes = best.read_bytes()
    main(TRAIN.split())
    projection = torch.load("run/last.pt")["state_dict"]["visual.proj"]
    assert projection[0, :7].tolist() == pytest.approx(LAST_PROJECTION, abs=1e-4)
    resumed = json.loads(Path("run/history.json").read_text())
    assert len(resumed) == 13
    assert all(old.items() <= new.items() for old, new in zip(history, resumed, strict=False))
    assert best.read_bytes() == best_bytes  # epoch 5 stays the best
