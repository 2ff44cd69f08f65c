"""Harmless files that ask for what no checkpoint, shard, array or annotation may have."""

import os
import pickle
import re
import resource
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from onmt.inputters import Dataset
from torchtext.data import Example, Field
from toy import STOCK_RNN, TINY, onmt, translate

from onmt_clip4cap.corpora.annotations import read_references
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.features import MAX_FEATURE_BYTES, read_features
from onmt_clip4cap.training.checkpoints import load_checkpoint
from onmt_clip4cap.training.shards import load_corpus, load_fields


def peak_kib():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


@pytest.fixture(autouse=True)
def little_memory(tmp_path):
    """Allow 4 GiB more, and see that less than 1 GiB of it was used."""
    limits = resource.getrlimit(resource.RLIMIT_AS)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    Path("/proc/self/clear_refs").write_text("5")  # forget the peaks of earlier tests
    before = peak_kib()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**32, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, limits)
    assert peak_kib() < before + 2**20


class Pickled:
    def __init__(self, *recipe):
        self.recipe = recipe

    def __reduce__(self):
        return self.recipe


def copies(kind, items):
    return [Pickled(kind, (items,)) for _ in range(1000)]


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"dtype": "save"}, "torch.save"),
        ({"tokenize": None, "tokenizer_args": ("spacy", "some_package")}, "get_tokenizer"),
    ],
)
def test_a_field_cannot_name_a_function_or_a_library(tmp_path, changes, name):
    torch.save(Pickled(Field, (), Field().__getstate__() | changes), tmp_path / "a.pt")
    with pytest.raises(InputError, match=f"a.pt holds a {name}.*could run code"):
        load_fields(tmp_path / "a.pt")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (Pickled(bytearray, (2**31,)), "asks for more memory"),
        (Pickled(set, (torch.zeros(1).expand(10**7),)), "asks for more memory"),
        (copies(set, list(range(10**4))), "asks for more memory"),
        ({"weights": [torch.zeros(1).expand(10**12)]}, "claims 4,000,000,000,000 bytes"),
        ([torch.zeros(10**5)] * 10**4, "claims 4,000,000,000 bytes"),
    ],
)
def test_a_small_torch_file_cannot_fill_the_memory(tmp_path, content, message):
    torch.save(content, tmp_path / "a.pt")
    with pytest.raises(InputError, match=f"a.pt {message}"):
        load_fields(tmp_path / "a.pt")


def test_loading_sets_no_limit_that_other_threads_would_share(project, monkeypatch):
    Path("a.pkl").write_bytes(pickle.dumps({"v": ["a dog"]}))
    with monkeypatch.context() as patch:
        patch.setattr(resource, "setrlimit", lambda *_: pytest.fail("the process was capped"))
        assert read_references("a.pkl") == {"v": ["a dog"]}
        assert load_checkpoint("words_best.pt")["model"]


def test_an_archive_cannot_unpack_to_far_more_than_its_size(tmp_path):
    torch.save(torch.zeros(10**6), tmp_path / "a.pt")
    with (
        zipfile.ZipFile(tmp_path / "a.pt") as plain,
        zipfile.ZipFile(tmp_path / "b.pt", "w", zipfile.ZIP_DEFLATED) as packed,
    ):
        for name in plain.namelist():
            packed.writestr(name, plain.read(name))
    with pytest.raises(InputError, match="b.pt asks for more memory"):
        load_fields(tmp_path / "b.pt")


def test_a_stock_shard_cannot_claim_a_huge_video(tmp_path):
    shard, example = Dataset.__new__(Dataset), Example()
    vars(example).update(src=torch.zeros(1).expand(10**9, 1, 512), tgt=[["a"]])
    vars(shard).update(examples=[example], fields={})
    torch.save(shard, tmp_path / "data.train.0.pt")
    with pytest.raises(InputError, match="data.train.0.pt claims"):
        load_corpus(f"{tmp_path}/data", "train")


def changed(checkpoint, **options):
    content = load_checkpoint(checkpoint)
    vars(content["opt"]).update(options)
    torch.save(content, "other.pt")


@pytest.mark.parametrize(
    "option", ["dec_layers", "rnn_size", "transformer_ff", "vocab_size", "token_positions"]
)
def test_options_cannot_ask_for_a_huge_model(project, option):
    changed("words_best.pt", **{option: 10**8})
    with pytest.raises(SystemExit, match=f"other.pt: its -{option} is for a far larger model"):
        translate("-model other.pt")


@pytest.mark.parametrize("name", ["words_best.pt", "stock_step_3.pt"])
def test_a_model_too_large_for_its_weights_is_refused_before_it_takes_memory(project, name):
    changed(name, rnn_size=4096, transformer_ff=4096)
    with pytest.raises(SystemExit, match="other.pt: .*weights"):
        translate("-model other.pt")


@pytest.mark.parametrize("model", [TINY, STOCK_RNN])
def test_paths_and_addresses_in_a_checkpoint_are_not_used(project, model):
    onmt("train", f"-data data {model} -train_steps 1 -save_model first")
    names = "save_model log_file save_config tensorboard_log_dir config data train_from exp_host "
    names += "init_univl init_bert pre_word_vecs_enc pre_word_vecs_dec src_vocab output"
    changed("first_step_1.pt", tensorboard=True, **dict.fromkeys(names.split(), "elsewhere/x"))
    before = set(Path().iterdir())
    translate("-model other.pt")
    onmt("train", "-data data -train_from other.pt -train_steps 2")
    new = {path.name for path in set(Path().iterdir()) - before}
    assert new == {"out.txt", "model_step_2.pt", ".model.lock"}


@pytest.mark.parametrize("shape", [(10**12, 512), (10**6, 512), (10**30, 1), (-1, 4)])
def test_an_array_cannot_claim_more_than_it_holds(tmp_path, shape):
    with (tmp_path / "a.npy").open("wb") as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)
    with pytest.raises(InputError, match="a.npy (is damaged|has shape)"):
        read_features(tmp_path / "a.npy")


def test_features_over_the_limit_are_refused_unread(tmp_path):
    (tmp_path / "a.npy").touch()
    os.truncate(tmp_path / "a.npy", MAX_FEATURE_BYTES + 1)
    with pytest.raises(InputError, match="a.npy is over the limit of 1024 MiB"):
        read_features(tmp_path / "a.npy")


def holding_itself():
    captions = []
    captions.append(captions)
    return {"v": captions}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\x80\x02]" + pickle.LONG_BINPUT + (2**27).to_bytes(4, "little") + b".", "asks for more"),
        (pickle.dumps(dict.fromkeys(map(str, range(9999)), ["a dog " * 999] * 999)), "unfolds"),
        (pickle.dumps(holding_itself()), "unfolds"),
        (pickle.dumps(copies(list, [0] * 10**4)), "asks for more"),
    ],
    ids=["index", "repeats", "loop", "copies"],
)
def test_small_pickled_annotations_cannot_fill_the_memory(tmp_path, content, message):
    (tmp_path / "a.pkl").write_bytes(content)
    with pytest.raises(InputError, match=f"a.pkl {message}"):
        read_references(tmp_path / "a.pkl")
