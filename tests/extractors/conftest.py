import json
import os
import subprocess
import sys

import numpy as np
import open_clip
import pytest
import torch
from safetensors.torch import save_file

TINY_CLIP = {
    "embed_dim": 16,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 32, "layers": 2, "width": 32, "head_width": 16, "patch_size": 8},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 2},
}


def _ffmpeg(*arguments, stdin=b""):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], input=stdin, check=True)


def _write_video(path, frames, *options, rate=10):
    frames = np.asarray(frames, np.uint8)
    _, height, width, _ = frames.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", rate]
    _ffmpeg(*source, "-i", "-", *options, f"file:{path}", stdin=frames.tobytes())
    return path


def _write_clip(folder, seed):
    torch.manual_seed(seed)
    folder.mkdir()
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": TINY_CLIP}))
    save_file(open_clip.CLIP(**TINY_CLIP).state_dict(), folder / "open_clip_model.safetensors")
    return f"local-dir:{folder}"


@pytest.fixture(scope="session")
def ffmpeg():
    return _ffmpeg


@pytest.fixture(scope="session")
def write_video():
    """Encode ``(n_frames, height, width, 3)`` RGB frames, with ffmpeg's output options."""
    return _write_video


@pytest.fixture(scope="session")
def write_noise():
    """Encode a few seconds of frames that all differ, and that differ with the seed."""

    def write(path, *options, seconds=3, seed=0):
        blocks = np.random.default_rng(seed).integers(256, size=(seconds * 10, 6, 8, 3))
        return _write_video(path, blocks.repeat(8, axis=1).repeat(8, axis=2), *options)

    return write


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    """The backbone name of a small CLIP with random weights."""
    return _write_clip(tmp_path_factory.mktemp("clip") / "tiny", seed=0)


@pytest.fixture(scope="session")
def other_clip(tmp_path_factory):
    return _write_clip(tmp_path_factory.mktemp("clip") / "other", seed=1)


@pytest.fixture
def fake_ffmpeg(tmp_path, monkeypatch):
    """Put a shell script first on the PATH, as ffmpeg."""

    def install(script):
        program = tmp_path / "bin" / "ffmpeg"
        program.parent.mkdir()
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")

    return install


@pytest.fixture(scope="session")
def clip4cap():
    """The start of a command line that runs ``clip4cap`` in a new process."""
    return [sys.executable, "-c", "from onmt_clip4cap.cli.main import main; main()"]


@pytest.fixture(scope="session")
def torchrun(clip4cap):
    """The same, in two processes that meet on loopback."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    meeting = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    return [*launcher, *meeting, "--local-addr", "127.0.0.1", "--no-python", *clip4cap]


@pytest.fixture(autouse=True)
def gloo_on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
