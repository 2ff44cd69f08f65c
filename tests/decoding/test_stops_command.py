import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from toy import PREPROCESS, STOCK_RNN, TINY, onmt, translate, write_manifest

from onmt_clip4cap.cli.main import main
from onmt_clip4cap.corpora.hypotheses import read_hypotheses
from onmt_clip4cap.decoding import loading
from onmt_clip4cap.metrics.score_files import score_file

pytestmark = pytest.mark.usefixtures("project")
VALIDATION = "--videos val.videos --features features --refs val.refs.json --max-length 12"


def stops(arguments):
    main(f"stops {arguments} {VALIDATION}".split())


@pytest.fixture
def loads(monkeypatch):
    """The names of the checkpoints that get loaded."""
    names, load = [], loading.load_model
    monkeypatch.setattr(loading, "load_model", lambda x, *y: names.append(x.name) or load(x, *y))
    return names


@pytest.mark.parametrize("model", [f"{TINY} -learning_rate 0.005", STOCK_RNN])
def test_scores_equal_those_of_the_separate_commands(model, capsys):
    onmt("preprocess", f"{PREPROCESS} -overwrite -lower")
    onmt("train", f"-data data {model} -train_steps 60 -valid_steps 20 -save_checkpoint_steps 20")
    logged = re.findall(r"Validation perplexity: (\S+)", capsys.readouterr().err)
    checkpoints = " ".join(f"model_step_{step}.pt" for step in (60, 20, 40))
    test = "--test-videos train.videos --test-refs train.refs.json --allow-tuned-videos"
    stops(f"{checkpoints} --precision fp32 {test}")

    table = pd.read_csv("model_stops/val_scores.csv", index_col="step")
    assert table["perplexity"].tolist() == pytest.approx([float(x) for x in logged], rel=1e-4)
    for step in (20, 40, 60):
        captions = translate(f"-model model_step_{step}.pt -fp32")
        assert list(read_hypotheses(f"model_stops/val_step_{step}.json").values()) == captions
        expected = score_file("out.txt", "val.refs.json", "val.videos").overall
        assert table.loc[step].drop("perplexity").to_dict() == pytest.approx(expected)

    chosen = pd.read_csv("model_stops/stops.csv", index_col="score")
    assert chosen["step"]["CIDEr"] == table["CIDEr"].idxmax()
    assert chosen["step"]["perplexity"] == table["perplexity"].idxmin()
    tested = pd.read_csv("model_stops/test_scores.csv", index_col="step")
    assert set(tested.index) == set(chosen["step"])
    translate(f"-model {chosen['checkpoint']['CIDEr']} -fp32 -src train.videos")
    expected = score_file("out.txt", "train.refs.json", "train.videos").overall["CIDEr"]
    assert tested["CIDEr"][chosen["step"]["CIDEr"]] == pytest.approx(expected)
    assert f"{100 * expected:.2f}" in capsys.readouterr().out.partition("Test scores")[2]
    assert Path("model_stops/val_scores.png").read_bytes().startswith(b"\x89PNG")


def test_a_rerun_does_only_what_is_new_or_changed(loads):
    stops("words_step_50.pt words_step_100.pt")
    loads.clear()
    stops("words_step_50.pt words_step_100.pt words_step_150.pt --metrics cider --patience 1")
    assert loads == ["words_step_150.pt"]
    assert list(pd.read_csv("words_stops/val_scores.csv")) == ["step", "CIDEr", "perplexity"]

    for change in (
        lambda: shutil.copy("words_step_150.pt", "words_step_50.pt"),
        lambda: np.save("features/val-cat-r0.npy", np.load("features/val-dog-r0.npy")),
    ):
        loads.clear()
        change()
        stops("words_step_50.pt")
        assert loads == ["words_step_50.pt"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("words_best.pt", r"words_best.pt is not named \.\.\._step_"),
        ("words_step_50.pt pieces_step_150.pt words_step_150.pt", "are the same step"),
        ("words_step_7.pt", "words_step_7.pt: No such file"),
        ("words_step_50.pt --test-videos train.videos", "24 videos in train.videos are not in val"),
    ],
)
def test_bad_input_is_refused_before_any_work(arguments, message, loads):
    with pytest.raises(SystemExit, match=message):
        stops(arguments)
    assert loads == []


def test_videos_that_tuned_the_features_need_an_option():
    write_manifest("features", tuned_on=("val-cat-r0",))
    with pytest.raises(SystemExit, match="val-cat-r0.*--allow-tuned-videos"):
        stops("words_step_50.pt")
    stops("words_step_50.pt --allow-tuned-videos")
