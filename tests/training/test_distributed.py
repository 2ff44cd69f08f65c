"""Real processes on loopback."""

import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest
import torch
from toy import STOCK_RNN, TINY, onmt, shell, weights

from onmt_clip4cap.training.checkpoints import load_checkpoint

pytestmark = pytest.mark.usefixtures("project")
# Processes draw different dropout masks, and 96 captions leave a short last batch of 40.
EXACT = "-data data -train_steps 7 -dropout 0 -attention_dropout 0 -feature_dropout 0"
EXACT += " -valid_steps 4 -valid_refs val.refs.json -accum_count 1 2 -accum_steps 0 3"
TORCHRUN = "torchrun --master-addr 127.0.0.1 --master-port {port} --nproc-per-node 2"


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.parametrize(
    ("launcher", "model"),
    [
        (f"{TORCHRUN} --no-python onmt_train", TINY),
        ("onmt_train -world_size 2 -master_port {port}", STOCK_RNN),
        pytest.param(f"{TORCHRUN} -m onmt.bin.train", STOCK_RNN, marks=pytest.mark.slow),
        pytest.param("onmt_train -world_size 2 -master_port {port}", TINY, marks=pytest.mark.slow),
    ],
)
def test_two_processes_end_with_the_weights_of_one(launcher, model, port):
    options = f"{model} {EXACT} -optim sgd -learning_rate 0.5"
    onmt("train", f"{options} -batch_size 40 -save_model one")
    log = shell(f"{launcher.format(port=port)} {options} -batch_size 20 -save_model two").stderr
    torch.testing.assert_close(
        weights("two_step_7.pt"), weights("one_step_7.pt"), atol=1e-5, rtol=0
    )
    assert log.count("Validation scores") == 2


@pytest.mark.slow
def test_without_a_seed_the_processes_agree_on_one(port):
    options = f"{STOCK_RNN} {EXACT} -optim sgd -learning_rate 0.5"
    shell(f"onmt_train -world_size 2 -master_port {port} {options} -seed -1 -batch_size 20")
    seed = load_checkpoint("model_step_7.pt")["opt"].seed
    onmt("train", f"{options} -seed {seed} -batch_size 40 -save_model one")
    torch.testing.assert_close(
        weights("model_step_7.pt"), weights("one_step_7.pt"), atol=1e-5, rtol=0
    )


def children(pid):
    return [int(x) for x in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def test_sigterm_to_the_launcher_saves_and_only_one_process_removes_files(port):
    options = f"-data data {TINY} -train_steps 9999 -report_every 1 -keep_checkpoint 1"
    command = f"onmt_train {options} -save_checkpoint_steps 2 -world_size 2 -master_port {port}"
    with subprocess.Popen(command.split(), stderr=subprocess.PIPE, text=True) as job:
        try:
            next(line for line in job.stderr if "Step  5/" in line)
            job.terminate()
            _, log = job.communicate(timeout=120)
        finally:
            job.kill()
    assert job.returncode == 128 + signal.SIGTERM
    step = re.search(r"Stopped after step (\d+), which is saved", log)[1]
    assert [path.name for path in Path().glob("model*")] == [f"model_step_{step}.pt"]


def test_a_dead_worker_ends_the_job_with_an_error(port):
    command = f"onmt_train -data data {TINY} -train_steps 99999 -world_size 2 -master_port {port}"
    with subprocess.Popen(command.split(), stderr=subprocess.PIPE, text=True) as job:
        try:
            next(line for line in job.stderr if "Step " in line)
            workers = children(job.pid)[-2:]
            os.kill(workers[-1], signal.SIGKILL)
            _, log = job.communicate(timeout=120)
        finally:
            job.kill()
    assert job.returncode != 0
    assert "onmt_train: error: training stopped" in log
    assert not any(Path(f"/proc/{pid}").exists() for pid in workers)
