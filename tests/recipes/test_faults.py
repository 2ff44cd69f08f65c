"""Kills, Ctrl-C, a full disk and rivals: what is left is whole, and a rerun changes no result."""

import json
import random
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from jobs import Job
from toy import TINY, onmt

from onmt_clip4cap.storage.host_pickles import allow_host_classes
from onmt_clip4cap.storage.torch_files import load_torch_file

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("downloads")]
RECIPES = Path(__file__).parents[2] / "recipes"
OUT, EXPECTED = Path("out"), Path("expected")
TRAIN = f"-data toy/data {TINY} -valid_refs toy/val.refs.json -valid_steps 4"
TRAIN += " -save_checkpoint_steps 2 -average_decay 0.01"
COMMANDS = {
    "extract": "clip4cap extract videos -o out --backbone {clip} --decoders 1",
    "train": f"onmt_train {TRAIN} -train_steps 48 -save_model out/model",
    "vtm": "clip4cap vtm train --videos videos --captions captions.csv -o out --backbone {clip} "
    "--epochs 12 --batch-size 16 --captions-per-video 0 --save-minutes 0.001",
    "stops": "clip4cap stops {steps} --features toy/features --videos toy/val.videos "
    "--refs toy/val.refs.json --max-length 8 -o out",
    "quickstart": f"{RECIPES}/quickstart.sh videos captions.csv --work out",
    "msvd": f"{RECIPES}/msvd/run.sh youtube2text_iccv15 YouTubeClips out --setting small "
    "--models clip4caption --backbone {clip}",
    "msrvtt": f"{RECIPES}/msrvtt/run.sh msrvtt_data MSRVTT_Videos out --setting small "
    "--backbone {clip}",
}
KILLS = {"extract": 12, "train": 12, "vtm": 10, "stops": 8, "quickstart": 2, "msvd": 3, "msrvtt": 3}
PROGRAMS = ["extract", "train", "vtm", "stops"]


@pytest.fixture
def start(name, trained_toy, tiny_clip):
    """Run the job undisturbed into ``expected``, and return a way to start or resume it."""
    shutil.copytree(trained_toy, "toy")
    if name == "stops":
        onmt("train", f"{TRAIN} -train_steps 24 -learning_rate 0.01 -save_model run/model")

    def start(**options):
        command = COMMANDS[name].format(
            clip=tiny_clip,
            steps=" ".join(map(str, Path("run").glob("*_step_*.pt"))),
        )
        return Job(command, **options)

    status, log = start().wait()
    assert status == 0, log
    OUT.rename(EXPECTED)
    return start


def results(folder):
    """Name the files of a folder, except for logs, locks and what is cached by time."""
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {x for x in names if x.name != "log" and "/." not in f"/{x}"}


def progress(folder):
    epochs = (path.read_text().count('"epoch"') for path in folder.rglob("history.json"))
    return len(results(folder)) + sum(epochs)


def tensors(content, place=""):
    if isinstance(content, dict | list):
        items = content.items() if isinstance(content, dict) else enumerate(content)
        return {k: x for key, item in items for k, x in tensors(item, f"{place}/{key}").items()}
    return {place: content} if torch.is_tensor(content) else {}


def check_files_are_whole():
    allow_host_classes()
    for name in results(OUT):
        if name.suffix == ".pt":
            load_torch_file(OUT / name)
        elif name.name == "history.json":
            json.loads((OUT / name).read_text())
        elif name.suffix == ".npy":
            np.testing.assert_array_equal(np.load(OUT / name), np.load(EXPECTED / name), str(name))
        else:
            assert (OUT / name).read_bytes() == (EXPECTED / name).read_bytes(), name


def check_rerun_gives_the_expected(start):
    status, log = start().wait()
    assert status == 0, log
    check_files_are_whole()
    assert results(OUT) >= results(EXPECTED)
    for name in results(EXPECTED):
        if name.suffix == ".pt":
            found, expected = (tensors(load_torch_file(x / name)) for x in (OUT, EXPECTED))
            torch.testing.assert_close(found, expected, atol=0, rtol=0)
        else:
            assert (OUT / name).read_bytes() == (EXPECTED / name).read_bytes(), name


def interrupt(start, number, share, rng):
    """Signal a job soon after it has added to its work and done this share, and return its log."""
    for _ in range(10):
        target = max(share * progress(EXPECTED), progress(OUT) + 1)
        job = start()
        while job.runs_after(0.002) and progress(OUT) < target:
            pass
        job.runs_after(rng.uniform(0, 0.03))
        job.send(number)
        status, log = job.wait()
        if status in (-number, 128 + number):
            return log
        assert status == 0, log
        check_rerun_gives_the_expected(start)
        shutil.rmtree(OUT)  # it was quicker than the signal
        share *= 0.8
    pytest.fail("the job always ended first")


@pytest.mark.parametrize("name", KILLS)
def test_a_job_survives_being_killed_again_and_again(name, start):
    rng = random.Random(name)
    for kill in range(KILLS[name]):
        interrupt(start, signal.SIGKILL, 0.9 * (kill + rng.random()) / KILLS[name], rng)
        check_files_are_whole()
    check_rerun_gives_the_expected(start)


@pytest.mark.parametrize("name", PROGRAMS)
def test_ctrl_c_and_a_full_disk_each_give_one_message(name, start):
    rng = random.Random(name)
    largest = max((EXPECTED / x).stat().st_size for x in results(EXPECTED))
    status, log = start(max_file_bytes=largest - 100).wait()
    assert status == 1 and ": error: out/" in log.splitlines()[-1], log
    check_files_are_whole()
    shutil.rmtree(OUT)
    for share in (0.2, 0.7):
        log = interrupt(start, signal.SIGINT, share, rng)
        assert log.endswith(": interrupted\n") and "Traceback" not in log, log
        check_files_are_whole()
    check_rerun_gives_the_expected(start)


@pytest.mark.parametrize("name", [*PROGRAMS, "msvd"])
def test_two_jobs_in_one_folder_do_not_damage_it(name, start):
    for job in [start(log="first.log"), start(log="second.log")]:
        status, log = job.wait()
        assert status == 0 or log.endswith("another run is training into out\n"), log
    check_rerun_gives_the_expected(start)
