"""OpenNMT-py's own features, files and faults, with the plugin on."""

import csv
import shutil
from pathlib import Path

import pytest
import torch
from torchtext.vocab import Vocab
from toy import (
    PREPROCESS,
    STOCK_TRANSFORMER,
    TINY,
    TRANSLATE,
    lines,
    onmt,
    shell,
    translate,
    weights,
)

from onmt_clip4cap.cli.main import main
from onmt_clip4cap.features import read_manifest
from onmt_clip4cap.training.checkpoints import Provenance, load_checkpoint
from onmt_clip4cap.training.shards import load_corpus, load_fields

pytestmark = pytest.mark.usefixtures("project")
TEXT = "-train_src train.tgt -train_tgt train.tgt -valid_src val.tgt -valid_tgt val.tgt"
SMALL = "-rnn_size 32 -word_vec_size 32 -layers 1 -optim adam -learning_rate 0.02 -seed 1"


def stock(*commands):
    """Run commands in one process with the plugin off."""
    script = (
        "import sys, importlib, onmt.encoders\nassert 'clip4cap' not in onmt.encoders.str2enc\n"
    )
    for command, arguments in commands:
        script += f"sys.argv[1:] = {arguments.split()}\n"
        script += f"importlib.import_module('onmt.bin.{command}').main()\n"
    Path("stock.py").write_text(script)
    shell("ONMT_CLIP4CAP=0 TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1 python stock.py")


def test_files_pass_between_stock_opennmt_and_the_plugin():
    onmt("train", f"-data data {STOCK_TRANSFORMER} -train_steps 40 -save_model ours")
    stock(
        ("preprocess", f"{PREPROCESS} -save_data stock -shard_size 50"),
        ("train", f"-data stock {STOCK_TRANSFORMER} -train_steps 40 -save_model stock"),
        ("translate", f"{TRANSLATE} -model stock_step_40.pt -n_best 2 -output stock.txt"),
        ("translate", f"{TRANSLATE} -model ours_step_40.pt -n_best 2 -output ours.txt"),
    )
    assert translate("-model stock_step_40.pt -n_best 2") == lines("stock.txt")
    assert translate("-model ours_step_40.pt -n_best 2") == lines("ours.txt")
    vocabularies = [load_fields(f"{x}.vocab.pt")["tgt"].base_field.vocab for x in ("stock", "data")]
    assert vocabularies[0].itos == vocabularies[1].itos
    assert load_corpus("stock", "train").captions == lines("train.tgt")

    onmt("train", "-data stock -train_from stock_step_40.pt -train_steps 200 -save_model more")
    assert translate("-model more_step_200.pt") == lines("val.best")


@pytest.mark.parametrize("copying", [("", ""), ("-dynamic_dict -share_vocab", "-copy_attn")])
def test_text_translation_still_works(copying):
    onmt("preprocess", f"{TEXT} -save_data text {copying[0]}")
    onmt("train", f"-data text {SMALL} -train_steps 80 -dropout 0 {copying[1]}")
    onmt("translate", "-model model_step_80.pt -src val.best -output out.txt")
    assert lines("out.txt") == lines("val.best")


@pytest.mark.parametrize(
    ("options", "message"),
    [("-world_size 2", "needs -gpu_ranks"), (TINY, "not made by onmt_preprocess -data_type vec")],
)
def test_text_data_refuses_what_it_cannot_do(options, message):
    onmt("preprocess", f"{TEXT} -save_data text")
    with pytest.raises(SystemExit, match=message):
        onmt("train", f"-data text {options}")


def test_the_commands_print_no_warnings():
    log = shell(f"onmt_translate {TRANSLATE} -model words_best.pt -block_ngram_repeat 2").stderr
    assert [line for line in log.splitlines() if "INFO] PRED AVG" not in line] == []


def test_averaging_weighs_tied_embeddings_evenly():
    onmt("average_models", "-m words_step_50.pt words_step_150.pt -o mean.pt")
    first, second = weights("words_step_50.pt"), weights("words_step_150.pt")
    torch.testing.assert_close(weights("mean.pt"), {x: (first[x] + second[x]) / 2 for x in first})
    assert Provenance.of(load_checkpoint("mean.pt")).manifest == read_manifest("features")
    assert len(translate("-model mean.pt")) == 6


def test_averaging_different_depths_names_the_first_tensor_that_differs():
    onmt("train", f"-data data {TINY} -dec_layers 1 -train_steps 1")
    with pytest.raises(
        SystemExit, match=r"decoder.layers.1.self_attention.query.weight is \[32, 32\]"
    ):
        onmt("average_models", "-m words_best.pt model_step_1.pt -o mean.pt")


def test_a_released_model_is_smaller_and_captions_the_same():
    onmt("release_model", "-m pieces_step_150.pt -o released.pt")
    assert Path("released.pt").stat().st_size < Path("pieces_step_150.pt").stat().st_size / 2
    assert translate("-model released.pt") == lines("val.best")


def test_a_stock_model_with_a_missing_weight_is_refused():
    onmt("train", f"-data data {STOCK_TRANSFORMER} -train_steps 1")
    checkpoint = load_checkpoint("model_step_1.pt")
    del checkpoint["model"]["encoder.layer_norm.bias"]
    torch.save(checkpoint, "model_step_1.pt")
    with pytest.raises(SystemExit, match="model_step_1.pt: .*encoder.layer_norm.bias"):
        translate("-model model_step_1.pt")


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize(
    "call", [Call(shutil.copyfile, "vocab.txt", "copied"), Call(Vocab, {"a": 1}, None, 1, [])]
)
def test_loading_a_checkpoint_calls_nothing_that_has_effects(call):
    torch.save(load_checkpoint("words_best.pt") | {"extra": call}, "other.pt")
    with pytest.raises(SystemExit, match="other.pt holds a .*could run code"):
        translate("-model other.pt")
    assert not Path("copied").exists()


def test_a_full_disk_is_one_message_and_damages_nothing():
    before = Path("words_step_150.pt").read_bytes()
    result = shell(
        "ulimit -f 100; onmt_train -data data -train_from words_step_150.pt -save_model words "
        "-train_steps 151",
        check=False,
    )
    assert result.returncode == 1
    assert result.stderr.endswith("onmt_train: error: words_step_151.pt: File too large\n")
    assert Path("words_step_150.pt").read_bytes() == before
    assert list(Path().glob(".*.partial")) == []


def test_an_error_in_backward_ends_training(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("out of memory in backward")

    monkeypatch.setattr(torch.autograd, "backward", fail)
    with pytest.raises(RuntimeError, match="in backward"):
        onmt("train", f"-data data {STOCK_TRANSFORMER} -max_generator_batches 0 -train_steps 1")
    assert list(Path().glob("model*")) == []


def test_a_table_cell_never_starts_as_a_formula():
    shutil.copy("words_step_50.pt", "=1+1_step_50.pt")
    options = "--videos val.videos --features features --refs val.refs.json -o tables"
    main(["stops", "=1+1_step_50.pt", *options.split()])
    rows = [row for path in Path("tables").glob("*.csv") for row in csv.reader(lines(path))]
    cells = [cell for row in rows for cell in row]
    assert any("=1+1" in cell for cell in cells)
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)
