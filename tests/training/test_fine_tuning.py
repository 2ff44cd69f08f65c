"""Runs from other weights."""

from pathlib import Path

import pytest
import torch
from toy import (
    PREPROCESS,
    STOCK_RNN,
    STOCK_TRANSFORMER,
    lines,
    onmt,
    translate,
    weights,
    write_lines,
    write_manifest,
)

from onmt_clip4cap.cli.main import main
from onmt_clip4cap.training.checkpoints import load_checkpoint, target_tokens
from onmt_clip4cap.training.defaults import AFTER_SCST_TEMPERATURE

pytestmark = pytest.mark.usefixtures("project")


def prepare_with(old, new, options=""):
    """Prepare the toy task as ``new``, with one word replaced, and return the right captions."""
    for name in ("train.tgt", "val.tgt"):
        write_lines(name, [line.replace(old, new) for line in lines(name)])
    onmt("preprocess", f"{PREPROCESS} -save_data new {options}")
    return [line.replace(old, new) for line in lines("val.best")]


@pytest.mark.parametrize(
    ("start", "word", "options"),
    [
        ("words_best.pt", "wolf", ""),
        ("export.pt", "wolf", "-wordpiece vocab.txt"),
        ("pieces_step_150.pt", "ox", ""),  # which its pieces cannot spell
    ],
)
def test_default_options_learn_a_new_word_and_keep_the_rest(start, word, options):
    main(["export", "words_best.pt", "-o", "export.pt"])
    expected = prepare_with("dog", word, options)
    longer = "-train_steps 150 -learning_rate 0.003" if word == "ox" else ""
    onmt("train", f"-data new -train_from {start} -seed 1 {longer}")
    assert translate("-model model_best.pt") == expected
    old, new = (target_tokens(load_checkpoint(x)["vocab"]) for x in (start, "model_best.pt"))
    assert new[: len(old)] == old


@pytest.mark.parametrize("model", [STOCK_RNN, STOCK_TRANSFORMER])
def test_stock_models_learn_new_words_with_the_optimizer_that_suited_them(model):
    onmt("train", f"-data data {model} -train_steps 60 -save_model first")
    expected = prepare_with("dog", "wolf")
    onmt("train", "-data new -train_from first_step_60.pt -train_steps 100 -batch_size 32 -seed 1")
    assert translate("-model model_best.pt") == expected


def test_a_replaced_word_is_adopted_even_if_the_few_validation_videos_lack_it():
    write_lines("train.tgt", [line.replace("dog", "wolf") for line in lines("train.tgt")])
    for name in ("val.src", "val.tgt"):
        write_lines(name, lines(name)[:8])  # the cats
    onmt("preprocess", f"{PREPROCESS} -save_data new")
    onmt("train", "-data new -train_from words_best.pt -seed 1")
    expected = [line.replace("dog", "wolf") for line in lines("val.best")]
    assert translate("-model model_best.pt") == expected


def test_words_too_rare_for_the_data_stay_out():
    write_lines("train.tgt", ["a lynx runs", *lines("train.tgt")[1:]])
    prepare_with("dog", "wolf", "-tgt_words_min_frequency 2")
    onmt("train", "-data new -train_from words_best.pt -train_steps 1")
    old, new = (load_checkpoint(x)["vocab"] for x in ("words_best.pt", "model_step_1.pt"))
    assert target_tokens(new) == [*target_tokens(old), "wolf"]


@pytest.mark.parametrize("options", ["", "-valid_refs val.refs.json", "-scst"])
def test_the_start_stays_the_best_when_training_ruins_it(options, capsys):
    prepare_with("The", "Some")
    ruin = "-learning_rate 0.5 -train_steps 6 -valid_steps 2"
    for _ in range(2):  # the second time, the run is found finished
        onmt("train", f"-data new -train_from words_best.pt {ruin} {options}")
        assert "No step beat the start" in capsys.readouterr().err
        torch.testing.assert_close(
            weights("model_best.pt"), weights("words_best.pt"), atol=0, rtol=0
        )
    assert translate("-model model_best.pt") == lines("val.best")
    assert translate("-model model_step_6.pt") != lines("val.best")


@pytest.mark.parametrize("options", ["", "-scst", "-reset_optim all"])
def test_another_image_models_features_are_refused(options):
    write_manifest("features", "second")
    onmt("preprocess", f"{PREPROCESS} -overwrite")
    with pytest.raises(SystemExit, match="words_best.pt has .*clip-first.*data has .*clip-second"):
        onmt("train", f"-data data -train_from words_best.pt {options}")
    assert not list(Path().glob("model*"))


def test_videos_that_trained_the_start_cannot_validate():
    swapped = "-train_src val.src -train_tgt val.tgt -valid_src train.src -valid_tgt train.tgt"
    onmt("preprocess", f"{PREPROCESS} {swapped} -overwrite")
    with pytest.raises(SystemExit, match="24 of the 24 videos"):
        onmt("train", "-data data -train_from words_best.pt")


def test_rate_and_length_follow_the_amount_of_data():
    def settled(n_copies):
        for name in ("train.src", "train.tgt"):
            write_lines(name, lines(name)[:96] * n_copies)
        onmt("preprocess", f"{PREPROCESS} -overwrite")
        onmt("train", f"-data data -train_from tuned_step_1.pt -save_model m{n_copies}")
        opt = load_checkpoint(f"m{n_copies}_best.pt")["opt"]
        return opt.learning_rate, opt.train_steps, opt.loss_temperature

    onmt("train", "-data data -train_from words_best.pt -scst -train_steps 1 -save_model tuned")
    write_lines("train.tgt", [line.replace("The", "One") for line in lines("train.tgt")])
    assert settled(1) == pytest.approx((1e-4, 24, AFTER_SCST_TEMPERATURE))
    assert settled(4) == pytest.approx((3.84e-4, 96, AFTER_SCST_TEMPERATURE))
