"""Time extraction beside float32 open_clip fed by CLIP4Clip's OpenCV loop, and compare features.

Two jobs are timed, without loading the models: short videos from a folder, and 20 frames of a long
1080p video that is made from the first of them. Needs Linux and opencv-python-headless.
"""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import cv2
import ffmpeg
import open_clip
import torch
from PIL import Image
from torch import Tensor

from onmt_clip4cap.extractors.encoder import VideoEncoder
from onmt_clip4cap.extractors.sampling import thin_evenly
from onmt_clip4cap.extractors.settings import DEFAULT_BACKBONE, Hardware, Sampling
from onmt_clip4cap.extractors.video_files import find_videos

MIN_MEAN_COSINE, MIN_COSINE = 0.998, 0.99


class Baseline:
    """One seek a frame, Pillow's preprocessing, and one float32 batch a video."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.clip, _, self.preprocess = open_clip.create_model_and_transforms(
            *DEFAULT_BACKBONE.split("/"), device=device
        )

    @torch.inference_mode()
    def encode_video(self, path: Path) -> Tensor:
        pixels = torch.stack([self.preprocess(picture) for picture in read_pictures(path)])
        return self.clip.eval().encode_image(pixels.to(self.device)).cpu()


def read_pictures(path: Path) -> Iterator[Image.Image]:
    """Seek to the frames that we take. Unlike CLIP4Clip, skip the others and mind pixel shape."""
    capture = cv2.VideoCapture(str(path))
    rate = capture.get(cv2.CAP_PROP_FPS)
    n_seconds = int((capture.get(cv2.CAP_PROP_FRAME_COUNT) - 1) / rate + 1e-6) + 1
    stretch = capture.get(cv2.CAP_PROP_SAR_NUM) / (capture.get(cv2.CAP_PROP_SAR_DEN) or 1) or 1
    for second in thin_evenly(n_seconds, Sampling.max_frames):
        capture.set(cv2.CAP_PROP_POS_FRAMES, math.ceil(second * rate - 1e-6))
        picture = Image.fromarray(cv2.cvtColor(capture.read()[1], cv2.COLOR_BGR2RGB))
        yield picture.resize((int(picture.width * stretch + 1e-6), picture.height))


def compare(name: str, paths: Sequence[Path], encoder: VideoEncoder, baseline: Baseline) -> bool:
    """Print one row, and return whether the features agree."""
    start = time.perf_counter()
    ours = torch.cat([torch.tensor(features) for _, features in encoder.encode_videos(paths)])
    middle = time.perf_counter()
    theirs = torch.cat([baseline.encode_video(path) for path in paths])
    our_seconds, their_seconds = middle - start, time.perf_counter() - middle
    cosines = torch.cosine_similarity(ours, theirs)
    print(
        f"{name}, {len(ours)} frames: ours {our_seconds:.1f} s, baseline {their_seconds:.1f} s, "
        f"{their_seconds / our_seconds:.2f}x; cosine mean {cosines.mean():.4f}, "
        f"worst {cosines.min():.4f}"
    )
    return bool(cosines.mean() >= MIN_MEAN_COSINE and cosines.min() >= MIN_COSINE)


def make_long_video(source: Path, folder: Path, minutes: float, group_frames: int) -> Path:
    """Encode one group of pictures, and repeat it."""
    group, video = str(folder / "group.mp4"), folder / "long.mp4"
    ffmpeg.input(f"file:{source}", stream_loop=-1).video.output(
        group, vf="setpts=N/30/TB,scale=1920:1080,setsar=1", r=30, vframes=group_frames,
        vcodec="libx264", preset="veryfast", g=group_frames, sc_threshold=0,
    ).run(quiet=True)  # fmt: skip
    ffmpeg.input(group, stream_loop=-1).output(str(video), c="copy", t=minutes * 60).run(quiet=True)
    return video


def peak_memory_gb(command: Sequence[str]) -> float:
    """Run a command, and return the most memory that it and its children held together."""
    peak = 0
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError):  # a process ended while being read
                peak = max(peak, resident_bytes(process.pid))
            time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak / 1e9


def resident_bytes(pid: int) -> int:
    # The proportional size counts a page that processes share only once.
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    own = sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("Pss:"))
    children = " ".join(file.read_text() for file in Path(f"/proc/{pid}/task").glob("*/children"))
    return own + sum(resident_bytes(int(child)) for child in children.split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", help="a folder of short videos, such as MSR-VTT's")
    parser.add_argument("--n-videos", type=int, default=40, help="how many of them to time")
    parser.add_argument("--minutes", type=float, default=10, help="of the long video")
    parser.add_argument(
        "--group-frames", type=int, default=250, help="between its key frames; x264's default"
    )
    parser.add_argument("--device", default=Hardware.device)
    args = parser.parse_args()

    paths = list(find_videos([args.videos]).values())[: args.n_videos]
    encoder = VideoEncoder(hardware=Hardware(args.device))
    baseline = Baseline(encoder.device)
    print(f"{encoder.device}, {torch.get_num_threads()} threads, ours in {encoder.dtype}")
    encoder.encode_video(paths[0])  # warm both up
    baseline.encode_video(paths[0])
    agree = compare(f"{len(paths)} short videos", paths, encoder, baseline)
    with tempfile.TemporaryDirectory() as folder:
        video = make_long_video(paths[0], Path(folder), args.minutes, args.group_frames)
        agree &= compare(f"{args.minutes:g} minutes of 1080p", [video], encoder, baseline)
        clip4cap = str(Path(sys.executable).with_name("clip4cap"))
        command = [clip4cap, "extract", str(video), "-o", folder, "--device", args.device]
        print(f"The whole command's peak memory on that video: {peak_memory_gb(command):.2f} GB")
    if not agree:
        sys.exit("The features do not agree")


if __name__ == "__main__":
    main()
