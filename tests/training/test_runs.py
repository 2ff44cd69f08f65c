"""A run's identity: the same command resumes, and no other replaces the run's files."""

import os
import signal
import threading
from pathlib import Path

import pytest
import torch
from toy import PREPROCESS, TINY, lines, onmt, translate, weights, write_lines

from onmt_clip4cap import train_captioner
from onmt_clip4cap.cli.main import main
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.training import run_files
from onmt_clip4cap.training.checkpoints import Provenance, load_checkpoint
from onmt_clip4cap.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("project")
RUN = f"{TINY} -train_steps 12 -learning_rate 0.01 -valid_steps 4 -valid_refs val.refs.json"
SHORT = {"rnn_size": 32, "train_steps": 2}
STOPS = "--videos val.videos --features features --refs val.refs.json --max-length 8"


def train(options):
    onmt("train", f"-data data {options}")


def contents(pattern="model*"):
    return {path.name: path.read_bytes() for path in Path().glob(pattern) if path.is_file()}


def assert_same_weights(first, second):
    torch.testing.assert_close(weights(first), weights(second), atol=0, rtol=0)


@pytest.fixture
def signal_at_step_6(monkeypatch):
    def arrange(number):
        start_step = Trainer._start_step

        def signalling(trainer, step):
            if step == 6:
                os.kill(os.getpid(), number)
            start_step(trainer, step)

        monkeypatch.setattr(Trainer, "_start_step", signalling)

    return arrange


@pytest.mark.parametrize(
    ("options", "number"),
    [
        (f"{RUN} -average_decay 0.01", signal.SIGTERM),
        (f"{RUN} -seed -1 -keep_checkpoint 1", signal.SIGINT),
        ("-train_from words_step_50.pt -scst -train_steps 12 -seed 1", signal.SIGTERM),
        ("-train_from words_step_50.pt -reset_optim all -train_steps 12", signal.SIGTERM),
    ],
)
def test_a_signal_saves_and_the_same_command_resumes_exactly(
    options, number, signal_at_step_6, capsys
):
    signal_at_step_6(number)
    with pytest.raises(SystemExit) as stop:
        train(options)
    assert stop.value.code == 128 + number
    assert "Stopped after step 6, which is saved" in capsys.readouterr().err
    seed = load_checkpoint("model_step_6.pt")["opt"].seed
    train(options)  # which never comes to step 6
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "kill", lambda *_: None)
        train(f"{options} -seed {seed} -save_model whole")
    assert_same_weights("model_step_12.pt", "whole_step_12.pt")
    assert_same_weights("model_best.pt", "whole_best.pt")
    assert Path("model_step_6.pt").exists() == ("-keep_checkpoint" not in options)


def test_a_finished_run_is_left_as_it_is_and_names_its_choice(capsys):
    train(RUN)
    before = contents()
    train(f"{RUN} -report_every 3 -overwrite")
    assert contents() == before
    assert capsys.readouterr().out == "model_best.pt\n" * 2


def test_a_kill_between_the_two_saves_of_a_step_loses_neither():
    train(f"{RUN} -train_steps 4")
    Path("model_step_4.pt").rename("lost.pt")
    Path(".model_step_4.pt.0123.partial").touch()
    train(f"{RUN} -train_steps 4")
    assert_same_weights("model_step_4.pt", "lost.pt")
    assert not contents("*.partial")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("-learning_rate 0.001", "holds a run with -learning_rate 0.01; repeat"),
        ("-seed 2", "-seed 1"),
        ("-train_steps 20", "-train_steps 12.*add -train_from model_step_12.pt"),
        ("-data pieces", "training data of 24 videos"),
        ("-train_from model_step_8.pt -train_steps 20", "-train_steps 12"),
        ("-train_from words_best.pt -reset_optim all", "starting weights at random"),
        ("-train_from model_step_12.pt -train_steps 20 -valid_refs other.csv", "validation data"),
    ],
)
def test_another_run_never_replaces_the_files(change, message):
    write_lines("other.csv", ["video,caption", *(f"{x},a thing" for x in lines("val.videos"))])
    train(RUN)
    before = contents()
    with pytest.raises(SystemExit, match=message):
        train(f"{RUN} {change}")
    assert contents() == before


def test_overwrite_leaves_nothing_of_the_other_run():
    train(RUN)
    Path("model_step_99.pt").write_text("damaged")
    train(f"{TINY} -train_steps 2 -overwrite")
    assert list(contents()) == ["model_step_2.pt"]


@pytest.mark.parametrize("options", ["-reset_optim all", "-reset_optim all -overwrite", "-scst"])
def test_a_run_never_replaces_the_weights_that_it_starts_from(options):
    before = contents("words*")
    Path("link.pt").symlink_to("words_best.pt")
    with pytest.raises(SystemExit, match="would replace the checkpoints of link.pt"):
        train(f"-train_from link.pt -save_model words -valid_refs val.refs.json {options}")
    assert contents("words*") == before


def test_a_run_goes_on_in_place_with_more_steps_and_keeps_its_best_and_its_id():
    before = contents("words*")
    longer = "-train_from words_step_150.pt -save_model words -train_steps 154 -keep_checkpoint 1"
    for _ in range(2):
        train(f"{longer} -save_checkpoint_steps 1")
    assert contents("words*").items() > before.items()
    assert contents("words*").keys() - before.keys() == {"words_step_154.pt"}
    assert len({Provenance.of(load_checkpoint(name)).run["id"] for name in contents("words*")}) == 1


def test_a_failed_save_leaves_the_checkpoint_before_it(monkeypatch):
    save = run_files.save_torch_file

    def save_once(checkpoint, path):
        if "step_2" in path.name:
            raise OSError(28, "No space left on device", str(path))
        save(checkpoint, path)

    monkeypatch.setattr(run_files, "save_torch_file", save_once)
    with pytest.raises(SystemExit, match="No space"):
        train(f"{TINY} -save_checkpoint_steps 1 -keep_checkpoint 1")
    assert list(contents()) == ["model_step_1.pt"]


def test_a_second_run_waits_for_the_first():
    second = threading.Thread(target=train_captioner, args=("data", "model", "cpu"), kwargs=SHORT)
    with run_files.RunFiles("model").claimed():
        second.start()
        second.join(3)
        assert second.is_alive() and not contents()
    second.join()
    assert list(contents()) == ["model_step_2.pt"]


def test_python_starts_the_same_run_as_the_command():
    train(f"{RUN} -dropout 0.2")
    sizes = {"rnn_size": 32, "heads": 2, "dec_layers": 2, "batch_size": 16, "model_dtype": "fp32"}
    options = {"seed": 1, "train_steps": 12, "learning_rate": 0.01, "valid_steps": 4}
    chosen = train_captioner(
        Path("data"), "a/b", "cpu", dropout=0.2, valid_refs=Path("val.refs.json"), **sizes | options
    )
    assert chosen == Path("a/b_best.pt")
    assert_same_weights("a/b_step_12.pt", "model_step_12.pt")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"width": 8}, "no option width"), ({"heads": 1.5}, "be 1.5"), ({"optim": "x"}, "'adamw'")],
)
def test_python_refuses_what_the_command_line_would(options, message):
    with pytest.raises(InputError, match=message):
        train_captioner("data", "model", **options)


def test_stops_refuses_a_mix_of_runs():
    train(f"{RUN} -train_steps 4")
    Path("model_step_4.pt").rename("words_step_4.pt")
    for _ in range(2):  # the second time from its cache
        with pytest.raises(
            SystemExit, match="words_step_4.pt, words_step_50.pt are of different runs"
        ):
            main(f"stops words_step_4.pt words_step_50.pt {STOPS}".split())


def test_training_videos_are_known_by_their_features_under_any_name(capsys):
    Path("features/val-cat-r0.npy").write_bytes(Path("features/train-dog-e2.npy").read_bytes())
    leak = r"1 of the 6 videos \(\S*val-cat-r0\S*\) have the features"
    onmt("preprocess", f"{PREPROCESS} -overwrite")
    with pytest.raises(SystemExit, match=f"{leak}.*-allow_tuned_videos"):
        train(f"{TINY} -train_steps 1")
    train(f"{TINY} -train_steps 1 -allow_tuned_videos")
    with pytest.raises(SystemExit, match=f"{leak}.*--allow-tuned-videos"):
        main(f"stops words_step_50.pt {STOPS}".split())
    main(f"stops words_step_50.pt {STOPS} --allow-tuned-videos".split())
    capsys.readouterr()
    translate("-model words_best.pt")
    assert "1 of the 6 videos (val-cat-r0.npy)" in capsys.readouterr().err


def test_another_video_with_a_training_videos_id_is_no_leak(capsys):
    Path("features/train-cat-r0.npy").write_bytes(Path("features/val-cat-r0.npy").read_bytes())
    write_lines("val.videos", ["train-cat-r0"])
    translate("-model words_best.pt")
    assert "inflated" not in capsys.readouterr().err


def test_one_validation_video_is_judged_by_rouge():
    for name in ("val.src", "val.tgt"):
        write_lines(name, lines(name)[:4])
    onmt("preprocess", f"{PREPROCESS} -overwrite")
    train(f"{RUN} -train_steps 40 -early_stopping 5")
    scores = [x[-1] for x in load_checkpoint("model_step_40.pt")["optim"]["validations"]]
    best = load_checkpoint("model_best.pt")["optim"]["validations"][-1][-1]
    assert best["ROUGE_L"] == max(x["ROUGE_L"] for x in scores) > scores[0]["ROUGE_L"]


def test_long_captions_are_trained_on_and_written_whole():
    caption = " ".join(f"w{i}" for i in range(110))
    write_lines("train.src", lines("train.videos")[:2] * 2)
    write_lines("train.tgt", [caption] * 4)
    onmt("preprocess", f"{PREPROCESS} -overwrite")
    train(f"{TINY} -train_steps 120 -learning_rate 0.01 -dropout 0 -dec_layers 1 -valid_steps 0")
    onmt("translate", "-data_type vec -src_dir features -src val.videos -model model_step_120.pt")
    assert lines("pred.txt")[0] == caption


@pytest.mark.parametrize(
    ("command", "arguments", "message"),
    [
        ("translate", "-model words_best.pt -output words_best.pt", "one of the inputs"),
        ("translate", "-model words_best.pt -output words_step_50.pt", "name of a checkpoint"),
        ("translate", "-model words_best.pt -output val.videos", "one of the inputs"),
        ("translate", "-model words_best.pt -output out.json", "name of a json file"),
        ("translate", "-model words_best.pt -log_file copy", "holds a checkpoint"),
        ("train", f"-data data {TINY} -log_file copy", "holds a checkpoint"),
        ("average_models", "-m words_step_50.pt -o words_step_50.pt", "one of the inputs"),
        ("average_models", "-m words_step_50.pt -o words_best.pt", "not an earlier copy"),
        ("release_model", "-m words_best.pt -o words_best.pt", "one of the inputs"),
        ("release_model", "-m words_best.pt -o val.src", "holds text"),
    ],
)
def test_the_stock_commands_follow_the_rule_for_outputs(command, arguments, message):
    Path("copy").write_bytes(Path("words_best.pt").read_bytes())
    before = contents("*")
    source = "-data_type vec -src_dir features -src val.videos" if command == "translate" else ""
    with pytest.raises(SystemExit, match=message):
        onmt(command, f"{source} {arguments}")
    assert contents("*") == before
