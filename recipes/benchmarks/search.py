"""Time ``clip4cap search`` on a large folder of random features, with the default backbone."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from timing import Row, print_rows, run, timed

from onmt_clip4cap.extractors.backbones.presets import PRESETS
from onmt_clip4cap.extractors.settings import DEFAULT_BACKBONE
from onmt_clip4cap.features import write_features

QUERY = "a dog on a beach"


def rows(folder: Path, n_videos: int, n_frames: int) -> Iterator[Row]:
    random = np.random.default_rng(0)
    shape = n_frames, PRESETS[DEFAULT_BACKBONE].sizes.dim
    for number in range(n_videos):
        write_features(folder / f"{number}.npy", random.standard_normal(shape, np.float32))
    command = run("clip4cap", "search", QUERY, folder, "--backbone", DEFAULT_BACKBONE)
    yield Row(
        f"search, {n_videos} videos", None, command.seconds, f"{command.peak_gigabytes:.1f} GB"
    )

    from onmt_clip4cap import VideoIndex

    index = VideoIndex(folder, DEFAULT_BACKBONE)
    yield Row("  a query, once loaded", None, timed(lambda: index.search(QUERY), repeats=5)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, default=100_000, help="(%(default)s)")
    parser.add_argument("--frames", type=int, default=4, help="of each (%(default)s)")
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        print_rows(rows(Path(folder), args.videos, args.frames))


if __name__ == "__main__":
    main()
