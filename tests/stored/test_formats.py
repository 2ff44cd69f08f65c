"""Files that an earlier release wrote must keep opening, so never make the archives again.

``stored/format-1.tar.xz`` holds generated features of six videos, their prepared lists, shards
with a word-piece vocabulary, and step 190 of a 200-step run. A new format gets a new archive.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from toy import lines, onmt, weights

from onmt_clip4cap.corpora.annotations import read_references
from onmt_clip4cap.corpora.lists import read_video_ids
from onmt_clip4cap.features import read_features, read_manifest, read_source
from onmt_clip4cap.storage.manifests import BackboneId, Sampling
from onmt_clip4cap.training.checkpoints import Provenance, load_checkpoint
from onmt_clip4cap.training.shards import load_corpus

CHECKPOINT = "model_step_190.pt"
TRANSLATE = "-data_type vec -src_dir features -src lists/test.videos -output out.txt -fp32"
LAST_BIAS = [-0.398061, -0.386989, -0.368853, 0.319506, 0.264217, -0.346108]


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parent / "format-1.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)


def test_features_and_their_manifest_open_whole():
    manifest = read_manifest("features")
    tuned_on = ("train-0", "train-1")
    assert manifest.weights == BackboneId("example", "0123456789abcdef" * 4, "tuned.pt", tuned_on)
    assert (manifest.sampling, manifest.precisions) == (Sampling(1, 20), ("fp32",))
    assert Provenance.of(load_checkpoint(CHECKPOINT)).manifest == manifest
    np.testing.assert_array_equal(
        read_features("features/test-1.npy"), np.load("features/test-1.npy")[:, 0], strict=True
    )
    assert read_source("features/test-1.npy") == "example"


def test_prepared_data_and_shards_open_whole():
    assert read_video_ids("lists/test.videos") == ["test-0", "test-1"]
    references = read_references("lists/test.refs.json")
    assert references == {"test-0": ["A cat runs."], "test-1": ["A zebra eats."]}
    corpus = load_corpus("data", "train")
    assert corpus.captions == lines("lists/train.tgt") == ["a cat runs", "a zebra eats"]
    assert [corpus.video_ids[i] for i in corpus.video_of_caption] == ["train-0", "train-1"]
    assert [video.shape for video in corpus.features] == [(2, 8), (3, 8)]
    assert corpus.manifest == read_manifest("features")


def test_the_checkpoint_captions_as_it_did(capsys):
    onmt("translate", f"{TRANSLATE} -model {CHECKPOINT} -verbose -length_penalty wu -alpha 1")
    assert lines("out.txt") == ["a cat runs", "a zebra eats"]
    log = capsys.readouterr().err.splitlines()
    scores = [float(line.split()[-1]) for line in log if line.startswith("PRED SCORE")]
    assert scores == pytest.approx([-0.2793, -0.2918], abs=2e-4)


def test_the_run_resumes_to_the_weights_that_it_ended_with():
    onmt("train", f"-data data -train_from {CHECKPOINT}")
    bias = weights("model_step_200.pt")["generator.bias"]
    assert bias[:6].tolist() == pytest.approx(LAST_BIAS, abs=1e-5)
    assert len(load_checkpoint("model_step_200.pt")["optim"]["validations"]) == 3


def test_a_newer_manifest_is_refused():
    path = Path("features/manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(SystemExit, match="manifest.json has format version 99.*upgrade"):
        onmt("translate", f"{TRANSLATE} -model {CHECKPOINT}")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("data.train.0.pt", {"format_version": 99}),
        (CHECKPOINT, {"clip4cap": {"format_version": 99}}),
    ],
)
def test_a_newer_shard_or_checkpoint_is_refused_whatever_else_it_holds(name, content):
    torch.save(content, name)
    with pytest.raises(SystemExit, match=f"{name} has format version 99.*upgrade"):
        onmt("train", f"-data data -train_from {CHECKPOINT}")
