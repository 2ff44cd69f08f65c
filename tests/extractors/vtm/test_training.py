"""``clip4cap vtm`` and tuned weights, from videos on disk."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from pretrained_files import write_siglip

from onmt_clip4cap.cli.main import main
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.backbones.loading import load_backbone
from onmt_clip4cap.extractors.backbones.tuned import load_weights
from onmt_clip4cap.extractors.encoder import VideoEncoder
from onmt_clip4cap.extractors.extraction import extract
from onmt_clip4cap.extractors.settings import DEFAULT_BACKBONE, Hardware
from onmt_clip4cap.extractors.video.frames import FrameReader
from onmt_clip4cap.extractors.vtm import run_folder, training
from onmt_clip4cap.extractors.vtm.captioned import read_captioned_videos, read_training_videos
from onmt_clip4cap.extractors.vtm.evaluation import evaluate
from onmt_clip4cap.extractors.vtm.settings import Recipe, Resources
from onmt_clip4cap.extractors.vtm.training import train
from onmt_clip4cap.extractors.vtm.updates import MatcherUpdater
from onmt_clip4cap.features import read_features, read_manifest
from onmt_clip4cap.storage.runs import claimed

COLOURS = {
    "red": (230, 20, 20),
    "green": (20, 200, 20),
    "blue": (20, 20, 230),
    "yellow": (230, 230, 20),
    "white": (240, 240, 240),
    "black": (15, 15, 15),
}
FP32 = Hardware(device="cpu", precision="fp32")
SHORT = Recipe(epochs=2, batch_size=4, learning_rate=1e-3)


@pytest.fixture(scope="module")
def data(tmp_path_factory, write_video):
    """Two noisy videos of each colour, one to train on and one to validate on."""
    folder = tmp_path_factory.mktemp("colours")
    random = np.random.default_rng(0)
    for split in ("train", "val"):
        annotations = []
        for length, (name, colour) in enumerate(COLOURS.items(), start=2):
            frames = colour + random.integers(-15, 16, size=(length, 32, 32, 3))
            write_video(folder / f"videos/{split}_{name}.mp4", frames, rate=1)
            for caption in (name, f"a wall that is {name}"):
                annotations.append({"image_id": f"{split}_{name}", "caption": caption})
        (folder / f"{split}.refs.json").write_text(json.dumps({"annotations": annotations}))
    return folder


@pytest.fixture(scope="module")
def videos(data):
    return read_captioned_videos([data / "videos"], data / "train.refs.json")


@pytest.fixture(scope="module")
def val_videos(data):
    return read_captioned_videos([data / "videos"], data / "val.refs.json")


@pytest.fixture(scope="module")
def resources(data):
    return Resources(cache=str(data / "cache"))


@pytest.fixture(scope="module")
def options(data, tiny_clip):
    """The start of a ``vtm train`` command line."""
    files = ["--videos", data / "videos", "--captions", data / "train.refs.json"]
    return ["vtm", "train", *map(str, files), "--backbone", tiny_clip, "--cache", f"{data}/cache"]


@pytest.fixture(scope="module")
def tuned(data, options):
    validation = ["--val-captions", str(data / "val.refs.json")]
    main([*options, *validation, "-o", f"{data}/run", "--epochs", "40", "--learning-rate", "3e-3"])
    return data / "run/best.pt"


def weights_in(path):
    return torch.load(path, weights_only=True)["state_dict"]


def test_training_learns_to_match_videos_that_it_has_not_seen(data, tuned, tiny_clip, capsys):
    def recalls(*weights):
        files = ["--videos", f"{data}/videos", "--captions", f"{data}/val.refs.json"]
        capsys.readouterr()
        main(["vtm", "eval", *files, *weights, "--json"])
        scores = json.loads(capsys.readouterr().out)
        assert list(scores["video_to_text"]) == ["R@1", "R@5", "R@10", "MdR", "MnR"]
        return scores["text_to_video"]["R@1"], scores["video_to_text"]["R@1"]

    assert max(recalls("--backbone", tiny_clip)) <= 50
    assert recalls("--vtm", str(tuned)) == (100, 100)


def test_siglip_is_tuned_without_transformers(videos, val_videos, resources, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    siglip = write_siglip(tmp_path / "siglip", COLOURS)
    recipe = Recipe(epochs=30, learning_rate=1e-3, frames=1)
    best = train(videos, tmp_path, (), siglip, None, recipe, resources, FP32)
    assert evaluate(val_videos, siglip)["text_to_video"]["R@1"] <= 50
    assert evaluate(val_videos, siglip, best)["text_to_video"]["R@1"] > 75


def test_validation_gives_what_eval_gives(videos, val_videos, tiny_clip, resources, tmp_path):
    train(videos, tmp_path, val_videos, tiny_clip, None, SHORT, resources, FP32)
    history = json.loads((tmp_path / "history.json").read_text())
    assert evaluate(val_videos, tiny_clip, hardware=FP32).items() <= history[0].items()
    last = evaluate(val_videos, vtm=tmp_path / "last.pt", hardware=FP32)
    assert last.items() <= history[2].items()


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*") if path.is_file()}


def assert_same_run(folder, expected):
    for name in ("best.pt", "last.pt"):
        found = weights_in(folder / name)
        torch.testing.assert_close(found, weights_in(expected / name), rtol=0, atol=0)
    assert (folder / "history.json").read_text() == (expected / "history.json").read_text()


@pytest.mark.parametrize(
    ("recalls", "winner"),
    [([10, 20, 50, 30], 2), ([10, 50, 50, 30], 2), ([60, 20, 50, 30], 0), ([50, 20, 50, 30], 0)],
)
def test_the_best_epoch_is_kept_and_may_be_the_start(
    videos, val_videos, tiny_clip, resources, tmp_path, monkeypatch, recalls, winner
):
    seen = []

    def validate(matcher, *_):
        seen.append(matcher.clip.visual.proj.detach().clone())
        return {"text_to_video": {"R@1": recalls[len(seen) - 1], "MnR": 1}}

    monkeypatch.setattr(training, "validate", validate)
    best = train(videos, tmp_path, val_videos, tiny_clip, None, replace(SHORT, epochs=3), resources)
    kept = [torch.equal(weights_in(best)["visual.proj"], weight) for weight in seen]
    assert kept == [epoch == winner for epoch in range(4)]
    assert len(load_weights(None, best)[1].tuned_on) == (6 if winner else 0)


def test_a_rate_that_ruins_good_weights_leaves_them_the_best(
    tuned, videos, val_videos, resources, tmp_path
):
    ruinous = replace(SHORT, learning_rate=1.0)
    best = train(videos, tmp_path, val_videos, None, tuned, ruinous, resources, FP32)
    assert evaluate(val_videos, vtm=tmp_path / "last.pt")["text_to_video"]["R@1"] < 100
    torch.testing.assert_close(weights_in(best), weights_in(tuned), rtol=0, atol=0)


@pytest.mark.parametrize(("n_done", "save_minutes"), [(4, 0), (5, 10)])
def test_a_resumed_run_ends_with_the_same_bits(
    videos, tiny_clip, resources, tmp_path, monkeypatch, n_done, save_minutes
):
    resources = replace(resources, save_minutes=save_minutes)
    settings = {"backbone": tiny_clip, "recipe": SHORT, "resources": resources}
    train(videos, tmp_path / "whole", **settings)
    update, calls = MatcherUpdater.update, []

    def interrupted_once(*arguments):
        calls.append(None)
        if len(calls) == n_done + 1:
            raise KeyboardInterrupt
        return update(*arguments)

    monkeypatch.setattr(MatcherUpdater, "update", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        train(videos, tmp_path / "parts", **settings)
    train(videos, tmp_path / "parts", **settings)
    # Six steps and the interruption, and without a save in between, steps 4 and 5 again.
    assert len(calls) == (7 if save_minutes == 0 else 9)
    assert_same_run(tmp_path / "parts", tmp_path / "whole")


@pytest.mark.parametrize(
    ("number", "ending"), [(signal.SIGTERM, SystemExit), (signal.SIGINT, KeyboardInterrupt)]
)
def test_a_signal_saves_the_step_under_way(
    videos, val_videos, tiny_clip, resources, tmp_path, monkeypatch, caplog, number, ending
):
    settings = (val_videos, tiny_clip, None, SHORT, resources)
    train(videos, tmp_path / "whole", *settings)
    update, calls = MatcherUpdater.update, []

    def signalled_once(*arguments):
        calls.append(None)
        if len(calls) == 2:
            signal.raise_signal(number)
        return update(*arguments)

    monkeypatch.setattr(MatcherUpdater, "update", signalled_once)
    with pytest.raises(ending):
        train(videos, tmp_path / "parts", *settings)
    assert f"Saved step 2 of 6 in {tmp_path}/parts/last.pt" in caplog.text
    train(videos, tmp_path / "parts", *settings)
    assert len(calls) == 6
    assert_same_run(tmp_path / "parts", tmp_path / "whole")


def test_a_run_resumes_whichever_write_failed(
    videos, val_videos, tiny_clip, resources, tmp_path, monkeypatch
):
    settings = (val_videos, tiny_clip, None, SHORT, resources)
    save, saved, failing = run_folder.save_torch_file, [], None

    def save_or_fail(content, path):
        saved.append(path.name)
        if len(saved) - 1 == failing:
            raise OSError("the disk is full")
        save(content, path)

    monkeypatch.setattr(run_folder, "save_torch_file", save_or_fail)
    train(videos, tmp_path / "whole", *settings)
    assert saved.count("best.pt") > 1
    for failing in range(len(saved)):
        saved.clear()
        with pytest.raises(OSError, match="full"):
            train(videos, tmp_path / str(failing), *settings)
        train(videos, tmp_path / str(failing), *settings)
        assert_same_run(tmp_path / str(failing), tmp_path / "whole")


def test_a_folder_is_not_taken_from_another_run(videos, tiny_clip, resources, tmp_path):
    settings = {"backbone": tiny_clip, "resources": resources}
    folder = train(videos, tmp_path / "run", recipe=SHORT, **settings).parent
    files = files_in(folder)
    with pytest.raises(InputError, match="holds a run with --batch-size 4; repeat.*--overwrite"):
        train(videos, folder, recipe=replace(SHORT, batch_size=6), **settings)
    with pytest.raises(InputError, match="training data of 6 videos"):
        train(videos[1:], folder, recipe=SHORT, **settings)
    namesake = Path(shutil.copy(videos[1].path, tmp_path / videos[0].path.name))
    with pytest.raises(InputError, match="holds a run with video files"):
        train([replace(videos[0], path=namesake), *videos[1:]], folder, recipe=SHORT, **settings)
    with claimed(folder / ".lock", folder), pytest.raises(InputError, match="another run is train"):
        train(videos, folder, recipe=SHORT, **settings)
    assert files_in(folder) == files


@pytest.mark.parametrize(
    ("deleted", "message"),
    [
        (["last.pt"], "holds best.pt, history.json, but no last.pt"),
        (["last.pt", "history.json"], "holds best.pt, but no last.pt"),
        (["last.pt", "best.pt"], "holds history.json, but no last.pt"),
        (["best.pt"], "best.pt is missing"),
    ],
)
def test_the_rest_of_a_run_is_not_replaced(tuned, data, options, tmp_path, deleted, message):
    command = [*options, "--val-captions", f"{data}/val.refs.json", "-o", str(tmp_path)]
    command += ["--vtm", str(tuned), "--epochs", "1", "--learning-rate", "1"]  # the start wins
    main(command)
    whole = files_in(tmp_path)
    for name in deleted:
        (tmp_path / name).unlink()
    with pytest.raises(SystemExit, match=f"{message}.*--overwrite"):
        main(command)
    assert files_in(tmp_path) == {name: whole[name] for name in whole.keys() - deleted}
    main([*command, "--overwrite"])
    assert files_in(tmp_path).keys() == whole.keys()


def test_another_runs_best_weights_are_not_replaced_by_resuming(tuned, options, tmp_path):
    command = [*options, "-o", str(tmp_path), "--epochs", "1"]
    main(command)
    shutil.copy(tuned, tmp_path)
    with pytest.raises(SystemExit, match="holds a run with --epochs 40"):
        main(command)
    assert files_in(tmp_path)["best.pt"] == tuned.read_bytes()


def test_overwriting_replaces_another_run_and_then_resumes(tuned, options, tmp_path, caplog):
    folder = shutil.copytree(tuned.parent, tmp_path / "run")
    command = [*options, "-o", str(folder), "--overwrite", "--batch-size", "4"]
    with pytest.raises(SystemExit, match="diverged"):
        main([*command, "--learning-rate", "1e30"])
    assert files_in(folder) == files_in(tuned.parent)
    main([*options, "-o", f"{tmp_path}/new", "--batch-size", "4"])
    for start in ("fresh", "resumed"):
        caplog.clear()
        main(command)
        assert f"Start: {start}." in caplog.text
        assert_same_run(folder, tmp_path / "new")


@pytest.mark.parametrize("name", ["best.pt", "last.pt"])
def test_the_starting_weights_are_never_replaced(tuned, options, tmp_path, name):
    folder = shutil.copytree(tuned.parent, tmp_path / "run")
    (tmp_path / "link.pt").symlink_to(folder / name)
    with pytest.raises(SystemExit, match=f"run/{name} is one of the inputs"):
        main([*options, "--vtm", f"{tmp_path}/link.pt", "-o", str(folder), "--overwrite"])
    assert files_in(folder) == files_in(tuned.parent)


def test_each_video_is_decoded_once(videos, tiny_clip, tmp_path, monkeypatch):
    decoded, frames = [], FrameReader.frames
    monkeypatch.setattr(
        FrameReader, "frames", lambda *call: decoded.append(call[1]) or frames(*call)
    )
    resources = Resources(cache=str(tmp_path / "cache"))
    for run in ("first", "second"):
        train(videos, tmp_path / run, backbone=tiny_clip, recipe=SHORT, resources=resources)
    assert sorted(decoded) == sorted(video.path for video in videos)


def test_what_cannot_work_is_refused(videos, tiny_clip, resources, tmp_path):
    with pytest.raises(InputError, match=r"may take 0\.000553 GB.*--cached-frames"):
        train(videos, tmp_path, backbone=tiny_clip, resources=Resources(cache_gb=0.0005))
    with pytest.raises(InputError, match="tuned on 2 of these videos .*--allow-tuned-videos"):
        train(videos, tmp_path, videos[:2], tiny_clip)
    (tmp_path / "empty.mp4").touch()
    with_bad = [*videos, replace(videos[0], path=tmp_path / "empty.mp4")]
    with pytest.raises(InputError, match="empty.mp4: it is empty"):
        train(with_bad, tmp_path, backbone=tiny_clip, resources=resources)
    with pytest.raises(InputError, match="empty.mp4: it is empty"):
        evaluate(with_bad, tiny_clip)
    with pytest.raises(InputError, match="diverged"):
        train(videos, tmp_path, (), tiny_clip, None, replace(SHORT, learning_rate=1e30), resources)
    assert not list(tmp_path.glob("*.pt"))


def test_captions_without_a_video_need_an_option(data, tmp_path):
    some = [data / "videos/val_red.mp4", data / "videos/val_blue.mp4"]
    with pytest.raises(InputError, match="4 of the 6 videos .*val_black.*--allow-missing-videos"):
        read_captioned_videos(some, data / "val.refs.json")
    assert len(read_captioned_videos(some, data / "val.refs.json", allow_missing=True)) == 2
    (tmp_path / "list").write_text("val_red\nval_blue\n")
    chosen = read_captioned_videos([data / "videos"], data / "val.refs.json", tmp_path / "list")
    assert [video.id for video in chosen] == ["val_blue", "val_red"]
    with pytest.raises(InputError, match="no caption for 2 videos"):
        read_captioned_videos(some, data / "train.refs.json", tmp_path / "list")


def test_a_table_trains_validates_and_tests_on_its_own_splits(data, tiny_clip, tmp_path, capsys):
    ids = {
        "train": [f"train_{colour}" for colour in COLOURS],
        "dev": ["val_red", "val_blue"],
        "test": ["val_green", "val_white", "val_black"],
    }
    rows = [f"{video},a wall,{split}\n" for split in ids for video in ids[split]]
    table = tmp_path / "table.csv"
    table.write_text("".join(["video,caption,split\n", *rows]))
    files = f"--videos {data}/videos --captions {table}"
    main(f"vtm train {files} --backbone {tiny_clip} -o {tmp_path} --epochs 1".split())
    last = torch.load(tmp_path / "last.pt")
    assert last["tuned_on"] == sorted(ids["train"])
    assert last["identity"]["validation data"].startswith("of 2 videos")
    scoring = f"vtm eval {files} --vtm {tmp_path}/last.pt"
    for choice, n_videos in [("", 3), ("--split val", 2)]:
        capsys.readouterr()
        main(f"{scoring} {choice}".split())
        assert capsys.readouterr().out.startswith(f"{n_videos} videos")
    with pytest.raises(InputError, match="table.csv has videos for train and val and test; choose"):
        read_captioned_videos([data / "videos"], table)


@pytest.mark.parametrize("labels", [("train", "validate", "test"), ("train",) * 3, ("",) * 3])
def test_msrvtts_test_videos_are_trained_on_only_when_listed(tmp_path, labels):
    splits = [["video0", "video1"], ["video6513", "video6514"], ["video7010", "video7011"]]
    index = [{"video_id": x, "split": labels[n]} for n, split in enumerate(splits) for x in split]
    for video in index:
        (tmp_path / f"{video['video_id']}.mp4").touch()

    def chosen(index, video_list=None):
        sentences = [{"video_id": video["video_id"], "caption": "a man"} for video in index]
        file = tmp_path / "MSRVTT_data.json"
        file.write_text(json.dumps({"videos": index, "sentences": sentences}))
        return [[x.id for x in xs] for xs in read_training_videos([tmp_path], file, video_list)]

    assert chosen(index) == splits[:2]
    with pytest.raises(InputError, match="has videos for test, but none for train.*--list"):
        chosen(index[4:])
    (tmp_path / "list").write_text("video0\nvideo7010\n")
    assert chosen(index, tmp_path / "list") == [["video0", "video7010"], []]


def test_the_tuning_videos_travel_with_the_weights_and_features(
    data, tuned, videos, val_videos, resources, tmp_path
):
    with pytest.raises(InputError, match="tuned on 6 of these videos"):
        evaluate(videos, vtm=tuned)
    assert evaluate(videos, vtm=tuned, allow_tuned_videos=True)["text_to_video"]["R@1"] == 100
    again = train(val_videos[:2], tmp_path / "run", vtm=tuned, recipe=SHORT, resources=resources)
    extract([videos[0].path], tmp_path / "features", vtm=again)
    tuned_on = read_manifest(tmp_path / "features").weights.tuned_on
    assert tuned_on == tuple(video.id for video in videos + val_videos[:2])


def test_weights_that_do_not_name_their_videos_are_not_scored_unasked(
    tuned, videos, val_videos, resources, tmp_path
):
    silent = tmp_path / "silent.pt"
    torch.save({**torch.load(tuned), "tuned_on": None}, silent)
    with pytest.raises(InputError, match="does not name all the videos.*--allow-tuned-videos"):
        train(videos, tmp_path, val_videos, vtm=silent)
    again = train(videos, tmp_path, vtm=silent, recipe=SHORT, resources=resources)
    for weights in (silent, again):
        with pytest.raises(InputError, match=f"{weights.name} .* does not name all the videos"):
            evaluate(val_videos, vtm=weights)
    with pytest.raises(InputError, match="tuned on 6 of these videos"):
        evaluate(videos, vtm=again)
    assert evaluate(val_videos, vtm=silent, allow_tuned_videos=True)["text_to_video"]["R@1"] == 100


def test_tuned_features_are_rebuilt_only_from_their_own_weights(
    tuned, videos, tiny_clip, tmp_path, monkeypatch
):
    path = videos[0].path
    extract([path], tmp_path, vtm=tuned)
    manifest, features = read_manifest(tmp_path), read_features(tmp_path / f"{path.stem}.npy")
    assert not np.allclose(VideoEncoder(tiny_clip).encode_video(path), features, atol=0.1)
    rebuilt = VideoEncoder.from_manifest(manifest, tuned)
    np.testing.assert_array_equal(rebuilt.encode_video(path), features)
    assert VideoEncoder.from_manifest(manifest).manifest == manifest  # from where it last was
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with pytest.raises(InputError, match="tuned as best.pt .*--vtm"):
        VideoEncoder.from_manifest(manifest)
    with pytest.raises(InputError, match="came from .* not "):
        VideoEncoder.from_manifest(
            replace(manifest, weights=load_weights(tiny_clip, None)[1]), tuned
        )


def test_a_clip4clip_checkpoint_loads_offline_with_quickgelu(tmp_path, monkeypatch):
    backbone = load_backbone(DEFAULT_BACKBONE)
    backbone.model.visual.proj.data.neg_()
    state = {f"clip.{key}": value.half() for key, value in backbone.model.state_dict().items()}
    torch.save(state, tmp_path / "pytorch_model.bin.4")
    monkeypatch.setattr(socket, "socket", lambda *_, **__: pytest.fail("it opened an address"))
    loaded, weights = load_weights(None, tmp_path / "pytorch_model.bin.4")
    assert loaded.model.token_embedding.weight.dtype == torch.float32
    assert (weights.backbone, weights.tuned_on) == (DEFAULT_BACKBONE, None)
    frames = torch.randint(256, (1, 224, 224, 3), dtype=torch.uint8)
    with torch.no_grad():
        torch.testing.assert_close(
            loaded.encode(frames), backbone.encode(frames), atol=0.02, rtol=0
        )


def test_a_local_backbone_is_named_from_anywhere_and_after_a_move(tuned, tiny_clip, tmp_path):
    folder = Path(tiny_clip.removeprefix("local-dir:"))
    with chdir(folder.parent):
        assert load_weights("local-dir:tiny", tuned)[1] == load_weights(None, tuned)[1]
    config = shutil.copytree(folder, tmp_path / "clip") / "open_clip_config.json"
    torch.save({**torch.load(tuned), "backbone": f"local-dir:{tmp_path}/gone"}, tmp_path / "a.pt")
    _, moved = load_weights(f"local-dir:{config.parent}", tmp_path / "a.pt")
    assert moved.digest == load_weights(None, tuned)[1].digest
    config.write_text(config.read_text().replace("true", "false"))  # another activation
    with pytest.raises(InputError, match="was tuned from local-dir:.*tiny, not from"):
        load_weights(f"local-dir:{config.parent}", tuned)


def test_other_files_are_not_taken_for_tuned_weights(tuned, tmp_path):
    with pytest.raises(InputError, match="was tuned from local-dir:.*not from ViT-B-16/openai"):
        load_weights("ViT-B-16/openai", tuned)
    good = torch.load(tuned, weights_only=True)
    state = good["state_dict"]
    conv = {"clip.visual.conv1.weight": torch.zeros(1, 3, 32, 32)}
    config = {"model_cfg": {"text_cfg": {"hf_model_name": "a/b"}}}
    (tmp_path / "open_clip_config.json").write_text(json.dumps(config))
    cases = {
        "seqTransf": {**conv, "transformerClip.resblocks.0.ln_1.bias": torch.zeros(1)},
        "neither weights": {"model": state},
        "format version 2": {**good, "format_version": 2},
        "NaN": {**good, "state_dict": {**state, "logit_scale": torch.tensor(torch.nan)}},
        "Missing key": {**good, "state_dict": {"logit_scale": state["logit_scale"]}},
        "add --backbone hf-hub:a/b": {**good, "backbone": "hf-hub:a/b"},
        "add --backbone local-dir:": {**good, "backbone": f"local-dir:{tmp_path}"},
        "nor a CLIP4Clip": {**conv, 7: "text"},
        "holds neither": {**good, "state_dict": {"logit_scale": torch.ones(1, device="meta")}},
        "ViT-B-1-quickgelu/openai' is not": {"clip.visual.conv1.weight": torch.tensor(0.0)},
        "ViT-B-32-quickgelu/openai: .*Missing key": conv,
        "could run code": {**good, "backbone": Path("x")},
    }
    for message, content in cases.items():
        torch.save(content, tmp_path / "file.pt")
        with pytest.raises(InputError, match=f"file.pt.*{message}"):
            load_weights(None, tmp_path / "file.pt")


def test_two_processes_end_with_the_weights_of_one(options, tiny_clip, torchrun, tmp_path):
    options = [*options, "--epochs", "3", "--batch-size", "6", "--learning-rate", "1e-3"]
    options += ["--precision", "fp32", "--device", "cpu"]
    main([*options, "-o", str(tmp_path / "one")])
    two = ["-o", tmp_path / "two", "--micro-batch", "2", "--cache", tmp_path / "cache"]
    subprocess.run([*torchrun, *options, *two], check=True, timeout=300)
    one, two = (torch.load(tmp_path / f"{run}/last.pt") for run in ("one", "two"))
    start = load_backbone(tiny_clip).model.visual.proj
    assert (one["state_dict"]["visual.proj"] - start).abs().max() > 1e-3
    torch.testing.assert_close(two["state_dict"], one["state_dict"], rtol=0, atol=1e-4)
    # Adam hides a wrong factor on a gradient from the weights, but not from its own averages.
    states = [run["updater"]["optimizer"]["state"] for run in (one, two)]
    torch.testing.assert_close(*states, rtol=1e-2, atol=1e-6)


def signal_the_second_of_two(command, folder, number):
    """Run two processes until they have saved, signal one, and return their statuses and log."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    command = [*command, "-o", folder, "--device", "cpu"]
    with (folder / "log").open("w") as log:
        environments = [{**os.environ, **meeting, "RANK": rank} for rank in "01"]
        jobs = [subprocess.Popen(command, env=env, stderr=log) for env in environments]
    try:
        while all(job.poll() is None for job in jobs) and not (folder / "last.pt").exists():
            time.sleep(0.01)
        jobs[1].send_signal(number)
        return [job.wait(timeout=120) for job in jobs], (folder / "log").read_text()
    finally:
        for job in jobs:
            job.kill()
            job.wait()


@pytest.mark.slow
def test_a_dead_worker_ends_the_job_with_an_error(options, clip4cap, tmp_path):
    command = [*clip4cap, *options, "--epochs", "1000000"]
    statuses, _ = signal_the_second_of_two(command, tmp_path, signal.SIGKILL)
    assert statuses[0] > 0
    assert weights_in(tmp_path / "last.pt")


@pytest.mark.slow
def test_sigterm_to_one_process_stops_all_and_they_resume(options, clip4cap, torchrun, tmp_path):
    options = [*options, "--epochs", "10", "--batch-size", "2", "--learning-rate", "1e-3"]
    statuses, log = signal_the_second_of_two([*clip4cap, *options], tmp_path, signal.SIGTERM)
    assert statuses == [143, 143], log
    step = torch.load(tmp_path / "last.pt")["progress"]["step"]
    assert log.splitlines()[-1].startswith(f"Saved step {step} of 60"), log
    for folder in (tmp_path, tmp_path / "whole"):
        subprocess.run([*torchrun, *options, "-o", folder, "--device", "cpu"], check=True)
    assert_same_run(tmp_path, tmp_path / "whole")


@pytest.mark.slow
def test_plain_clip_retrieves_msrvtt_videos_as_well_as_open_clip(shared):
    folder = shared / "data/msrvtt"
    captions = folder / "MSRVTT_JSFUSION_test.csv"
    scores = evaluate(read_captioned_videos([folder / "videos"], captions, allow_missing=True))
    recalls = [scores["text_to_video"][name] for name in ("R@1", "R@5", "R@10")]
    assert recalls == pytest.approx([39.6, 67.1, 76.4], abs=3)
