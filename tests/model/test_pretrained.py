import json
import logging
import re
from itertools import product
from pathlib import Path

import pytest
import safetensors.torch
import torch
from pretrained_files import N_TOKENS, WIDTH, layer, text_parts, univl_tensors
from toy import PREPROCESS, lines, model_options, onmt, translate, weights

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.model.building import build_clip4cap_model
from onmt_clip4cap.model.packing import Packing
from onmt_clip4cap.model.pretrained import read_bert, read_univl

TYPES = "-encoder_type clip4cap -decoder_type clip4cap -train_steps 1 -learning_rate 0"


@pytest.fixture
def univl():
    return univl_tensors()


def load(content, path, **options):
    torch.save(content, path)
    return load_from(read_univl(str(path)), **options)


def load_from(pretrained, **options):
    sizes = pretrained.sizes()
    sizes |= {"dec_rnn_size": sizes["rnn_size"], "vocab_size": N_TOKENS, "dec_layers": 3}
    model = build_clip4cap_model(model_options(**sizes | options)).eval()
    pretrained.load_into(model)
    return model


def taken_from(tensors, model):
    """Name the parameters that equal some tensor of the file."""
    values = {x.flatten()[0].item() for x in tensors.values()}
    return {name for name, x in model.named_parameters() if x.flatten()[0].item() in values}


@pytest.mark.parametrize(("enc_layers", "dec_layers"), list(product([1, 3, 6], range(1, 7))))
def test_only_the_input_and_extra_layers_start_fresh(univl, tmp_path, enc_layers, dec_layers):
    model = load(univl, tmp_path / "u.bin", enc_layers=enc_layers, dec_layers=dec_layers)
    names = dict(model.named_parameters())
    fresh = r"encoder\.(feature_norm|projection\.weight)|decoder\.layers\.[345]"
    assert taken_from(univl, model) == {name for name in names if not re.match(fresh, name)}
    assert model.generator.bias.equal(univl["decoder.classifier.cls.predictions.bias"])
    assert model.generator.weight is model.decoder.word_lut.weight


def test_the_log_names_what_starts_fresh(univl, tmp_path, caplog):
    with caplog.at_level(logging.INFO):
        load(univl, tmp_path / "u.bin", dec_layers=4)
    assert caplog.messages[-1] == (
        "Starting fresh: encoder.feature_norm, encoder.projection.weight, decoder.layers.3"
    )


def test_every_form_of_the_file_gives_the_same_model(univl, tmp_path):
    expected = load(univl, tmp_path / "u.bin", feat_vec_size=24).state_dict()
    old_names = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x
        for name, x in univl.items()
    }
    fine_tuned = {name: x for name, x in univl.items() if not name.startswith("cls.")}
    resumable = {"epoch": 1, "model_state_dict": univl, "last_optimizer_state": {"state": {}}}
    for form in (old_names, fine_tuned, resumable):
        model = load(form, tmp_path / "u.bin", feat_vec_size=24)
        torch.testing.assert_close(model.state_dict(), expected)
    torch.save(univl, tmp_path / "old.bin", _use_new_zipfile_serialization=False)
    model = load_from(read_univl(str(tmp_path / "old.bin")), feat_vec_size=24)
    torch.testing.assert_close(model.state_dict(), expected)


def test_a_first_stage_file_fills_only_the_encoder(univl, tmp_path):
    stage_one = {name: x for name, x in univl.items() if not name.startswith(("decoder.", "cls."))}
    model = load(stage_one, tmp_path / "u.bin", feat_vec_size=24)
    encoder = {f"encoder.{name}" for name, _ in model.encoder.named_parameters()}
    assert taken_from(univl, model) == encoder


@pytest.mark.parametrize(
    "name",
    [
        "decoder.decoder.layer.2.enc_attn.att.key.bias",
        "visual.encoder.layer.0.intermediate.dense.weight",
        "decoder.classifier.cls.predictions.transform.dense.weight",
        "visual.embeddings.word_embeddings.bias",
    ],
)
def test_any_other_missing_or_misshapen_tensor_is_an_error(univl, tmp_path, name):
    with pytest.raises(InputError, match=f"u.bin: {name}"):
        load(univl | {name: torch.zeros(3)}, tmp_path / "u.bin")
    del univl[name]
    with pytest.raises(InputError, match=f"u.bin lacks the tensor {name}"):
        load(univl, tmp_path / "u.bin")


def test_widths_come_from_the_file_and_the_data_must_fit_it(univl, project):
    torch.save(univl, "u.bin")
    onmt("train", f"-data pieces {TYPES} -init_univl u.bin -heads 2")
    assert weights("model_step_1.pt")["decoder.layers.0.feed_forward.dense.weight"].shape == (12, 8)
    with pytest.raises(SystemExit, match="-rnn_size is 16, but u.bin has 8"):
        onmt("train", f"-data pieces {TYPES} -init_univl u.bin -rnn_size 16")
    with pytest.raises(SystemExit, match="run onmt_preprocess with -wordpiece"):
        onmt("train", f"-data data {TYPES} -init_univl u.bin")


@pytest.mark.slow
def test_a_full_size_file_with_univls_keys_trains_and_captions(shared, project, capsys):
    rows = (line.split("\t") for line in lines(shared / "reference/univl-keys.tsv"))
    tensors = {name: 0.02 * torch.randn(json.loads(shape)) for name, shape in rows}
    torch.save(tensors, "univl.pretrained.bin")
    onmt("preprocess", f"{PREPROCESS} -overwrite -wordpiece google-bert/bert-base-uncased")
    onmt("train", f"-data data {TYPES} -init_univl univl.pretrained.bin -batch_size 4")
    assert "fresh: encoder.feature_norm, encoder.projection.weight\n" in capsys.readouterr().err
    assert weights("model_step_1.pt")["decoder.layers.2.video_attention.value.weight"].equal(
        tensors["decoder.decoder.layer.2.enc_attn.att.value.weight"]
    )
    assert len(translate("-model model_step_1.pt")) == 6


def test_bert_fills_the_decoder_except_its_attention_to_the_video(project):
    tensors = text_parts("bert.embeddings", "cls.predictions")
    tensors["bert.embeddings.token_type_embeddings.weight"] = torch.randn(2, WIDTH)
    for i in range(4):
        tensors |= layer(f"bert.encoder.layer.{i}", [("attention", "self")])
    safetensors.torch.save_file(tensors, "model.safetensors")
    Path("config.json").write_text(json.dumps({"hidden_act": "gelu", "num_attention_heads": 2}))
    model = load_from(read_bert("."))
    fresh = r"encoder|.*video_attention|decoder\.positions\.table"
    names = dict(model.named_parameters())
    assert taken_from(tensors, model) == {name for name in names if not re.match(fresh, name)}

    onmt("train", f"-data pieces {TYPES} -init_bert .")
    positions, types = (
        tensors[f"bert.embeddings.{x}_embeddings.weight"] for x in ("position", "token_type")
    )
    assert weights("model_step_1.pt")["decoder.positions.table.weight"].equal(positions + types[0])


@pytest.mark.slow
def test_real_bert_weights_fill_in_a_masked_word():
    """With all 12 layers and without the video, the decoder is BERT, and knows some English."""
    pretrained = read_bert("google-bert/bert-base-uncased")
    model = load_from(pretrained, dec_layers=12, vocab_size=30522)
    words = ["[CLS]", "the", "capital", "of", "france", "is", "[MASK]", ".", "[SEP]"]
    ids = torch.tensor([pretrained.tokens.index(word) for word in words])
    row = Packing(torch.tensor([len(ids)]), ids.device)
    tokens = model.decoder.positions(model.decoder.word_lut(ids), row.positions)
    for block in model.decoder.layers:
        context = block.self_attention.keys_values(tokens, row)
        tokens = block.feed_forward(
            block.self_attention(tokens, row, context, torch.tensor(False))[0]
        )
    assert pretrained.tokens[model.generator(tokens)[words.index("[MASK]")].argmax()] == "paris"
