import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SHARED = Path(os.environ.get("CLIP4CAP_SHARED", Path(__file__).parents[2] / "shared"))


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[t for t in items if t.get_closest_marker("slow")])
        items[:] = [test for test in items if not test.get_closest_marker("slow")]


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and reference outputs, which is not part of the project."""
    if not SHARED.is_dir():
        pytest.skip(f"{SHARED} is absent; set CLIP4CAP_SHARED to the folder of public test data")
    return SHARED


@pytest.fixture(scope="session")
def trained_toy(tmp_path_factory):
    import toy

    folder = tmp_path_factory.mktemp("toy")
    toy.write_task(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        toy.onmt("preprocess", toy.PREPROCESS)
        toy.onmt("preprocess", f"{toy.PREPROCESS} -save_data pieces -wordpiece vocab.txt")
        options = f"{toy.TINY} -train_steps 150 -learning_rate 0.005 -valid_steps 50"
        options += " -feature_dropout 0.1"
        toy.onmt("train", f"-data data -save_model words {options} -valid_refs val.refs.json")
        toy.onmt("train", f"-data pieces -save_model pieces {options}")
        stock = f"{toy.STOCK_RNN} -train_steps 3 -max_frames 20"
        toy.onmt("train", f"-data data -save_model stock {stock}")
    return folder


@pytest.fixture
def project(trained_toy, tmp_path, monkeypatch):
    """Work in a copy of the toy task, prepared and trained with words, pieces and an RNN."""
    monkeypatch.chdir(shutil.copytree(trained_toy, tmp_path / "project"))
    return Path.cwd()


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    """The backbone name of a small CLIP with random weights."""
    from pretrained_files import write_clip

    return write_clip(tmp_path_factory.mktemp("clip") / "tiny", seed=0)


@pytest.fixture(scope="session")
def other_clip(tmp_path_factory):
    from pretrained_files import write_clip

    return write_clip(tmp_path_factory.mktemp("clip") / "other", seed=1)


@pytest.fixture(scope="session", autouse=True)
def notes_of_tuned_weights_kept_apart(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_as_in_a_terminal():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it


@pytest.fixture(autouse=True)
def gloo_on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
