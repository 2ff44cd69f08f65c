"""The model against outputs of UniVL's own code."""

from pathlib import Path

import numpy as np
import pytest
import torch
from toy import model_options, onmt, translate, write_lines

from onmt_clip4cap.features import write_features
from onmt_clip4cap.model.building import build_clip4cap_model
from onmt_clip4cap.model.pretrained import read_univl


@pytest.fixture
def folder(shared):
    return shared / "reference/univl-golden"


@pytest.fixture
def golden(folder):
    return {name: torch.from_numpy(x) for name, x in np.load(folder / "golden.npz").items()}


def run(folder, golden, enc_layers, dtype):
    pretrained = read_univl(str(folder / "univl.tiny.bin"))
    sizes = pretrained.sizes()
    opt = model_options(
        **sizes,
        dec_rnn_size=sizes["rnn_size"],
        heads=4,
        enc_layers=enc_layers,
        dec_layers=3,
        feat_vec_size=24,
        vocab_size=120,
    )
    model = build_clip4cap_model(opt).eval()
    pretrained.load_into(model)
    model.to(dtype)
    src = golden["video"].to(dtype).transpose(0, 1)[:, :, None]
    _, memory, lengths = model.encoder(src, golden["video_lengths"])
    states, _ = model.decoder(golden["input_ids"].T[:, :, None], memory, lengths)
    return memory.transpose(0, 1), model.generator.logits(states).transpose(0, 1)


def assert_close_where(actual, expected, mask, tolerance):
    torch.testing.assert_close(actual[mask.bool()], expected[mask.bool()], atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    ("dtype", "suffix", "tolerance"), [(torch.float32, "", 2e-5), (torch.float64, "_f64", 1e-9)]
)
def test_outputs_match_univl(folder, golden, dtype, suffix, tolerance):
    memory, logits = run(folder, golden, 2, dtype)
    assert_close_where(memory, golden[f"visual_output{suffix}"], golden["video_mask"], tolerance)
    assert_close_where(logits, golden[f"logits{suffix}"], golden["decoder_mask"], tolerance)


def test_a_shallower_encoder_gets_the_first_layers(folder, golden):
    _, logits = run(folder, golden, 1, torch.float32)
    assert_close_where(logits, golden["logits_one_visual_layer"], golden["decoder_mask"], 2e-5)


@pytest.mark.parametrize("file", ["univl.tiny.bin", "univl.tiny.safetensors"])
def test_the_stock_commands_give_the_golden_captions(folder, golden, file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for i, (video, length) in enumerate(zip(golden["video"], golden["video_lengths"], strict=True)):
        write_features(f"features/{i}.npy", video[:length].numpy())
    write_lines("val.videos", [f"{i}.npy" for i in range(4)])
    write_lines("captions", ["w1 w2"] * 4)
    onmt(
        "preprocess",
        "-data_type vec -src_dir features -train_src val.videos -train_tgt captions "
        f"-save_data data -wordpiece {folder}/vocab.txt",
    )
    onmt(
        "train",
        "-data data -model_type vec -encoder_type clip4cap -decoder_type clip4cap -enc_layers 2 "
        f"-heads 4 -init_univl {folder / file} -train_steps 1 -learning_rate 0",
    )
    tokens = Path(folder / "vocab.txt").read_text().split()
    expected = [
        " ".join(tokens[i] for i in ids if i not in (-1, 102)) for ids in golden["greedy_ids"]
    ]
    assert translate("-model model_step_1.pt -beam_size 1 -fp32") == expected
