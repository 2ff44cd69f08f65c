import subprocess
import sys

import numpy as np
import pytest


def _ffmpeg(*arguments, stdin=b""):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], input=stdin, check=True)


def _write_video(path, frames, *options, rate=10):
    frames = np.asarray(frames, np.uint8)
    _, height, width, _ = frames.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", rate]
    _ffmpeg(*source, "-i", "-", *options, f"file:{path}", stdin=frames.tobytes())
    return path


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
def clip4cap():
    """The start of a command line that runs ``clip4cap`` in a new process."""
    return [sys.executable, "-c", "from onmt_clip4cap.cli.main import main; main()"]


@pytest.fixture(scope="session")
def torchrun(clip4cap):
    """The same, in two processes that meet on loopback."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    meeting = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    return [*launcher, *meeting, "--local-addr", "127.0.0.1", "--no-python", *clip4cap]
