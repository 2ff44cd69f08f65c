"""A toy captioning task, and ways to run the stock commands on it."""

import json
import logging
import subprocess
import sys
from argparse import Namespace
from collections import Counter
from importlib import import_module
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from onmt.decoders.ensemble import EnsembleModel
from onmt.inputters import get_fields
from onmt.translate import GNMTGlobalScorer
from torchtext.vocab import Vocab

from onmt_clip4cap.features import MANIFEST_NAME, write_features
from onmt_clip4cap.generation.search import Search
from onmt_clip4cap.model.building import build_clip4cap_model, checkpoint_weights
from onmt_clip4cap.storage.manifests import BackboneId, Manifest, Sampling
from onmt_clip4cap.training.checkpoints import load_checkpoint

ANIMALS, ACTIONS, DIM = ["cat", "dog", "zebra"], ["runs", "eats some grass"], 64
TINY = "-encoder_type clip4cap -decoder_type clip4cap -rnn_size 32 -heads 2 -dec_layers 2"
TINY += " -batch_size 16 -model_dtype fp32 -seed 1"
STOCK = "-model_type vec -feat_vec_size 64 -rnn_size 32 -word_vec_size 32 -layers 1 -batch_size 16"
STOCK += " -optim adam -learning_rate 0.01 -seed 1"
STOCK_RNN = f"{STOCK} -encoder_type brnn"
STOCK_TRANSFORMER = f"{STOCK} -encoder_type transformer -decoder_type transformer -heads 2"
STOCK_TRANSFORMER += " -transformer_ff 32 -position_encoding -share_decoder_embeddings"
PREPROCESS = "-data_type vec -src_dir features -train_src train.src -train_tgt train.tgt"
PREPROCESS += " -valid_src val.src -valid_tgt val.tgt -save_data data"
TRANSLATE = "-data_type vec -src_dir features -src val.videos -output out.txt -max_length 12"


def onmt(command, arguments):
    """Run ``onmt_<command>`` in this process, which saves importing torch again."""
    root = logging.getLogger()
    with (
        mock.patch.object(sys, "argv", [f"onmt_{command}", *arguments.split()]),
        mock.patch.object(root, "handlers", []),
        mock.patch.object(root, "level", root.level),
    ):
        import_module(f"onmt.bin.{command}").main()


def shell(command, check=True, **kwargs):
    """Run a command line as a user would."""
    result = subprocess.run(
        command, shell=True, capture_output=True, text=True, timeout=900, **kwargs
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def translate(arguments):
    onmt("translate", f"{TRANSLATE} {arguments}")
    return lines("out.txt")


def lines(path):
    return Path(path).read_text(encoding="utf-8").splitlines()


def write_lines(path, items):
    Path(path).write_text("".join(f"{item}\n" for item in items), encoding="utf-8")


def weights(path):
    return checkpoint_weights(load_checkpoint(path))


def write_manifest(folder, name="first", tuned_on=()):
    manifest = Manifest(BackboneId(f"clip-{name}", name, None, tuned_on), Sampling())
    (Path(folder) / MANIFEST_NAME).write_text(json.dumps(manifest.to_dict()))


def write_task(folder):
    """Write features that show an animal and an action, with lists and references."""
    rng = np.random.default_rng(0)
    looks = {word: rng.normal(size=DIM) for word in ANIMALS + ACTIONS}
    for split, n_copies in [("train", 4), ("val", 1)]:
        captions = {}
        for copy, animal, action in product(range(n_copies), ANIMALS, ACTIONS):
            video = f"{split}-{animal}-{action[0]}{copy}"
            noise = 0.3 * rng.normal(size=(rng.integers(1, 9), DIM))
            write_features(folder / f"features/{video}.npy", looks[animal] + looks[action] + noise)
            captions[video] = [f"a {animal} {action}"] * 3 + [f"The {animal} {action}"]
        pairs = [(video, caption) for video in captions for caption in captions[video]]
        write_lines(folder / f"{split}.src", [f"{video}.npy" for video, _ in pairs])
        write_lines(folder / f"{split}.tgt", [caption for _, caption in pairs])
        write_lines(folder / f"{split}.videos", [f"{video}.npy" for video in captions])
        write_lines(folder / f"{split}.best", [texts[0] for texts in captions.values()])
        annotations = [{"image_id": video, "caption": caption} for video, caption in pairs]
        (folder / f"{split}.refs.json").write_text(json.dumps({"annotations": annotations}))
    write_manifest(folder / "features")
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    pieces = ["a", "the", "cat", "dog", "ze", "##bra", "run", "eat", "##s", "some", "grass"]
    write_lines(folder / "vocab.txt", pieces[:2] + specials + pieces[2:])


def model_options(**changes):
    defaults = {
        "encoder_type": "clip4cap",
        "decoder_type": "clip4cap",
        "dec_rnn_size": 16,
        "heads": 2,
        "transformer_ff": 24,
        "enc_layers": 1,
        "dec_layers": 2,
        "feat_vec_size": DIM,
        "vocab_size": 14,
        "frame_positions": 20,
        "token_positions": 20,
        "dropout": [0.1],
        "attention_dropout": [0.1],
        "feature_dropout": 0.1,
    }
    return Namespace(**defaults | changes)


def random_model(seed, **changes):
    """Build a model whose weights are large enough for every input to matter."""
    torch.manual_seed(seed)
    model = build_clip4cap_model(model_options(**changes)).eval()
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return model


def random_translator(seed, n_models=1, raw_probs=False, penalty="none", **options):
    fields = get_fields("vec", 0, 0)
    tokens = ["<unk>", "<blank>", "<s>", "</s>", *"abcdefghij"]
    fields["tgt"].base_field.vocab = Vocab(Counter(), specials=tokens)
    models = [random_model(seed + i, dec_layers=1 + i) for i in range(n_models)]
    for model in models:  # so that captions vary, and end at many lengths
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                parameter.data.zero_()
        model.decoder.positions.table.weight.data *= 3
        model.generator.weight = torch.nn.Parameter(0.5 * torch.randn(14, 16))
        model.generator.bias.data[3] = 1
    model = EnsembleModel(models, raw_probs) if n_models > 1 else models[0]
    scorer = GNMTGlobalScorer(0.7 if penalty == "wu" else 0, 0, penalty, "none")
    return Search(model, fields, None, None, global_scorer=scorer, **options)


def random_videos(n_videos):
    return [torch.randn(int(torch.randint(1, 8, ())), DIM) for _ in range(n_videos)]
