import re
from pathlib import Path

import numpy as np
import pytest
import torch
from toy import (
    PREPROCESS,
    STOCK_RNN,
    STOCK_TRANSFORMER,
    TINY,
    lines,
    onmt,
    translate,
    weights,
    write_manifest,
)

from onmt_clip4cap.corpora.annotations import read_references
from onmt_clip4cap.metrics.scoring import Scorer
from onmt_clip4cap.training.checkpoints import load_checkpoint
from onmt_clip4cap.training.optimizer import linear_decay

pytestmark = pytest.mark.usefixtures("project")
TYPES = "-encoder_type clip4cap -decoder_type clip4cap"


def train(options):
    onmt("train", f"-data data {options}")


def saved(pattern="model*"):
    return sorted(path.name for path in Path().glob(pattern))


def test_the_defaults_learn_with_no_tuning():
    train(f"{TYPES} -rnn_size 64 -batch_size 16")
    assert translate("-model model_step_300.pt") == lines("val.best")
    opt = load_checkpoint("model_step_300.pt")["opt"]
    assert (opt.enc_layers, opt.dec_layers, opt.max_frames, opt.feat_vec_size) == (1, 3, 20, 64)
    assert (opt.optim, opt.decay_method, opt.warmup_steps) == ("adamw", "linear", 30)


def test_features_that_look_alike_get_less_dropout():
    def default_rate():
        onmt("preprocess", f"{PREPROCESS} -overwrite")
        train(f"{TINY} -train_steps 1 -overwrite")
        return load_checkpoint("model_step_1.pt")["opt"].feature_dropout

    assert default_rate() >= 0.4
    for path in Path("features").glob("*.npy"):
        np.save(path, np.load(path) + 10 * np.arange(64))
    assert default_rate() == 0


def test_a_given_option_wins_even_at_its_stock_default_or_from_a_config_file():
    Path("run.yaml").write_text("encoder_type: clip4cap\ndecoder_type: clip4cap\ndec_layers: 2\n")
    train("-config run.yaml -rnn_size 16 -dropout 0.3 -batch_size 64 -train_steps 1")
    opt = load_checkpoint("model_step_1.pt")["opt"]
    assert (opt.dec_layers, opt.dropout, opt.batch_size, opt.optim) == (2, [0.3], 64, "adamw")


@pytest.mark.parametrize("model", [STOCK_RNN, STOCK_TRANSFORMER])
def test_stock_models_learn_and_take_a_dropout_schedule(model):
    train(f"{model} -train_steps 200 -dropout 0.1 0 -dropout_steps 0 9 -valid_refs val.refs.json")
    assert translate("-model model_best.pt") == lines("val.best")


def test_the_schedule_is_univls():
    factors = [linear_decay(step, warmup_steps=2, train_steps=6) for step in range(1, 7)]
    assert factors == [0, 0.5, 1, 0.75, 0.5, 0.25]


@pytest.mark.parametrize("dtype", ["bf16", "auto"])
def test_mixed_precision_learns_and_saves_float32(dtype):
    train(f"{TINY} -train_steps 150 -learning_rate 0.005 -model_dtype {dtype}")
    assert translate("-model model_step_150.pt") == lines("val.best")
    assert {x.dtype for x in weights("model_step_150.pt").values()} == {torch.float32}


def test_validation_logs_the_scores_of_onmt_translate_and_keeps_the_best(capsys):
    train(f"{TINY} -train_steps 45 -learning_rate 0.005 -valid_steps 10 -valid_refs val.refs.json")
    found = re.findall(r"at step (\d+): Bleu_1 .*CIDEr ([\d.]+)", capsys.readouterr().err)
    logged = {int(step): float(cider) for step, cider in found}
    assert list(logged) == [10, 20, 30, 40, 45]
    best = max(logged, key=logged.get)
    torch.testing.assert_close(weights("model_best.pt"), weights(f"model_step_{best}.pt"))
    references = read_references("val.refs.json")
    captions = translate("-model model_best.pt -fp32 -max_length 100")
    scores = Scorer(references).score(dict(zip(references, captions, strict=True)))
    assert 100 * scores.overall["CIDEr"] == pytest.approx(logged[best], abs=0.01)


@pytest.mark.parametrize("criteria", ["", "-early_stopping_criteria bleu"])
def test_training_stops_early_on_a_caption_metric(criteria):
    options = "-learning_rate 0 -valid_steps 2 -save_checkpoint_steps 50 -valid_refs val.refs.json"
    train(f"{TINY} {options} -early_stopping 2 {criteria}")
    assert saved() == ["model_best.pt", "model_step_6.pt"]


@pytest.mark.parametrize(
    ("model", "again"),
    [
        (f"{TINY} -valid_refs val.refs.json -valid_steps 4", ""),
        (f"{TINY} -seed -1 -average_decay 0.01 -accum_count 1 2 -accum_steps 0 3", ""),
        (f"{TINY} -dropout 0.1 0.4 -dropout_steps 0 5 -batch_type tokens", ""),
        (STOCK_TRANSFORMER, STOCK_TRANSFORMER),
    ],
)
def test_resuming_gives_the_same_weights_bit_for_bit(model, again):
    train(f"{model} -train_steps 16 -save_checkpoint_steps 8")
    train(f"{again} -train_from model_step_8.pt -save_model resumed")
    expected = weights("model_step_16.pt")
    torch.testing.assert_close(weights("resumed_step_16.pt"), expected, atol=0, rtol=0)


def test_a_finished_run_goes_on_only_with_more_steps():
    train("-train_from words_step_150.pt")
    assert saved() == []
    train("-train_from words_step_150.pt -train_steps 152")
    before, after = (
        weights(x)["generator.bias"] for x in ("words_step_150.pt", "model_step_152.pt")
    )
    assert not before.equal(after)


def test_resetting_the_optimizer_starts_a_new_run_from_the_weights():
    train("-train_from words_step_150.pt -reset_optim all -train_steps 2 -learning_rate 1e-6")
    assert translate("-model model_step_2.pt") == lines("val.best")


def test_a_single_pass_and_the_number_of_kept_checkpoints():
    train(f"{TINY} -single_pass -save_checkpoint_steps 1 -keep_checkpoint 2")
    assert saved() == ["model_step_5.pt", "model_step_6.pt"]


def test_several_corpora_train_together(capsys):
    lists = "-train_src train.src val.src -train_tgt train.tgt val.tgt -train_ids a b"
    onmt("preprocess", f"{PREPROCESS} {lists} -overwrite")
    train(f"{TINY} -data_ids a b -data_weights 1 2 -train_steps 2 -allow_tuned_videos")
    assert "120 captions of 30 videos" in capsys.readouterr().err


def test_divergence_stops_the_run_before_any_checkpoint_holds_nan():
    with pytest.raises(SystemExit, match="diverged.*lower -learning_rate"):
        train(f"{TINY} -optim sgd -learning_rate 1e30 -max_grad_norm 0 -save_checkpoint_steps 1")
    assert all(x.isfinite().all() for name in saved() for x in weights(name).values())


@pytest.mark.parametrize(
    ("tuned_on", "message"), [(("val-cat-r0",), "val-cat-r0"), (None, "does not name")]
)
def test_validating_on_videos_that_may_have_tuned_the_features_needs_an_option(tuned_on, message):
    write_manifest("features", tuned_on=tuned_on)
    onmt("preprocess", f"{PREPROCESS} -overwrite")
    with pytest.raises(SystemExit, match=f"{message}.*-allow_tuned_videos"):
        train(f"{TINY} -train_steps 1")
    train(f"{TINY} -train_steps 1 -allow_tuned_videos")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (f"{TINY} -data absent", "absent.vocab.pt: No such file"),
        (f"{TINY} -heads 5", "-heads 5 does not divide"),
        (f"{TINY} -feat_vec_size 512", "-feat_vec_size is 512, but a feature file of data has 64"),
        (f"{TINY} -decoder_type transformer", "give both"),
        (f"{TINY} -valid_refs train.refs.json", "6 of the 6 .* not in train.refs.json"),
        (f"{TINY} -early_stopping_criteria cider", "with -valid_refs"),
        (f"{TINY} -dropout 0.1 0.2", "Number of dropout values"),
        (f"{TINY} -train_steps 0", "needs -train_steps"),
        (f"{TINY} -batch_size 0", "-batch_size must be 1 or more"),
        (f"{TINY} -gpu_ranks 0 -world_size 0", "-world_size must be"),
        (f"{TINY} -save_model vocab.txt/model", "vocab.txt: File exists"),
        (f"{STOCK_RNN} -copy_attn", "-copy_attn cannot be used"),
    ],
)
def test_bad_options_are_refused_before_training(options, message):
    with pytest.raises(SystemExit, match=message):
        train(options)
    assert saved() == []
