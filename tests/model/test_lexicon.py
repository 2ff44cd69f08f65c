"""``onmt_train -lexicon``, on a task in which most animals are too rare to learn by heart."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from toy import DIM, TINY, lines, onmt, translate, weights, write_lines

from onmt_clip4cap.cli.main import main
from onmt_clip4cap.features import write_features

pytest_plugins = ["pretend_gpu"]

SEEN = [f"beast{n}" for n in range(150)]
UNSEEN = ["okapi", "polar bear", "tapir", "sea otter"]
PHRASES = ["brown bear", "sea lion"]
TRAIN = f"-data data {TINY} -train_steps 400 -learning_rate 0.005 -batch_size 32"
PREPROCESS = "-data_type vec -src_dir features -train_src train.src -train_tgt train.tgt"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("lexicon"), np.random.default_rng(0)
    words = SEEN + PHRASES + UNSEEN
    looks = rng.normal(size=(len(words), DIM)) / DIM**0.5
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        np.savez("words.npz", words=words, embeddings=looks, offsets=np.zeros(len(words)))
        for n, look in enumerate(looks):
            write_features(f"features/{n}.npy", look + 0.05 * rng.normal(size=(1 + n % 3, DIM)))
        names = [f"{n}.npy" for n in range(len(words))]
        write_lines("train.src", names[: -len(UNSEEN)])
        write_lines("train.tgt", [f"a {word} runs" for word in SEEN + PHRASES])
        write_lines("val.videos", names[-len(UNSEEN) :])
        write_lines("val.best", [f"a {word} runs" for word in UNSEEN])
        onmt("preprocess", f"{PREPROCESS} -save_data data")
        onmt("train", f"{TRAIN} -lexicon words.npz -save_model copier")
        Path("copier_step_400.pt").rename("model.pt")
    return folder


@pytest.fixture(autouse=True)
def folder(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "copy"))


@pytest.mark.parametrize(
    "options", ["", "-fp32", "-beam_size 1", "-block_ngram_repeat 2", "-consensus 16", "model.pt"]
)
def test_every_search_writes_words_that_no_training_caption_has(options):
    assert translate(f"-model model.pt {options}") == lines("val.best")


def test_a_gpu_trains_and_copies_too(pretend_gpu):
    onmt("train", "-data data -train_from model.pt -reset_optim all -train_steps 3 -gpu_ranks 0")
    assert translate("-model model_step_3.pt -gpu 0") == lines("val.best")


def test_the_lexicon_passes_unchanged_through_scst_fine_tuning_averaging_and_export():
    onmt("train", "-data data -train_from model.pt -scst -train_steps 5 -save_model a")
    write_lines(
        "new.tgt", [f"{x} away" if n % 9 == 0 else x for n, x in enumerate(lines("train.tgt"))]
    )
    onmt("preprocess", f"{PREPROCESS} -train_tgt new.tgt -save_data new")
    onmt("train", "-data new -train_from a_step_5.pt -train_steps 5 -save_model b")
    onmt("average_models", "-models b_step_5.pt b_step_5.pt -output mean.pt")
    main(["export", "mean.pt", "-o", "export.pt"])
    name = "decoder.lexicon.embeddings"
    assert weights("export.pt")[name].dtype == torch.int8
    assert weights("export.pt")[name].equal(weights("model.pt")[name])
    assert translate("-model export.pt") == lines("val.best")


def test_a_boost_raises_only_the_words_that_the_new_captions_use():
    options = "-data data -reset_optim all -train_steps 1 -lexicon_boost 0.1"
    onmt("train", f"{options} -train_from model.pt")
    before, after = (weights(x)["decoder.lexicon.offsets"] for x in ("model.pt", "model_step_1.pt"))
    assert (after - before).tolist() == pytest.approx([0.1 * np.log(6)] * 152 + [0] * 4)
    with pytest.raises(SystemExit, match="needs -train_from a model with a lexicon"):
        onmt("train", f"{options} {TINY} -save_model new")


def test_the_same_command_resumes_and_another_lexicon_is_another_run():
    command = f"{TRAIN} -train_steps 4 -save_checkpoint_steps 2 -lexicon"
    onmt("train", f"{command} words.npz")
    expected = weights("model_step_4.pt")
    Path("model_step_4.pt").unlink()
    onmt("train", f"{command} words.npz")
    torch.testing.assert_close(weights("model_step_4.pt"), expected, atol=0, rtol=0)
    arrays = dict(np.load("words.npz"))
    np.savez("other.npz", **arrays | {"offsets": arrays["offsets"] + 1})
    with pytest.raises(SystemExit, match="with a lexicon of 156 words"):
        onmt("train", f"{command} other.npz")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.pop("offsets"), "bad.npz is not a .npz of words, embeddings, offsets"),
        (lambda x: x.update(words=x["words"].astype(object)), "bad.npz is not a .npz"),
        (lambda x: x.update(words=x["words"][1:]), "one row of embeddings"),
        (lambda x: x["offsets"].fill(np.nan), "NaN"),
        (lambda x: x["words"].put(0, "a b c"), "'a b c'; each must be one word or two"),
        (lambda x: x.update({k: v[:3] for k, v in x.items()}), "has 3 words"),
        (lambda x: x.update(embeddings=x["embeddings"][:, :8]), "is 8, but a feature file"),
    ],
)
def test_a_bad_lexicon_is_named(change, message):
    arrays = dict(np.load("words.npz"))
    change(arrays)
    np.savez("bad.npz", **arrays)
    with pytest.raises(SystemExit, match=message):
        onmt("train", f"{TRAIN} -lexicon bad.npz")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (f"-data pieces {TINY}", "without -wordpiece"),
        ("-data data -encoder_type brnn", "needs a clip4cap model"),
        ("-data data -train_from words_best.pt", "words_best.pt was trained without a lexicon"),
    ],
)
def test_a_model_that_cannot_take_a_lexicon_is_refused(project, trained, options, message):
    with pytest.raises(SystemExit, match=message):
        onmt("train", f"{options} -lexicon {trained}/words.npz -save_model new")
