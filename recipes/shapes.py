"""Make small videos of a moving coloured shape, and a table of true captions."""

import argparse
import csv
import io
import random
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice, product
from pathlib import Path
from tempfile import NamedTemporaryFile

import ffmpeg
from PIL import Image, ImageDraw

from onmt_clip4cap.storage.writing import write_text, written_aside

SIZE, N_FRAMES, FRAMES_PER_SECOND = 224, 12, 4
COLOURS = {"red": "#e02020", "green": "#20b030", "blue": "#2050f0", "yellow": "#f0e020"}
SIDES = {"triangle": 3, "square": 4, "circle": 60}
# The change in x, y and radius over a video, in pixels
MOTIONS = {"rises": (0, -170, 0), "falls": (0, 170, 0), "grows": (0, 0, 80), "shrinks": (0, 0, -80)}
TEMPLATES = ["A {} {} {}.", "A {} {} {} on a dark background."]


def draw_video(path: Path, colour: str, shape: str, motion: str) -> None:
    """Draw a video whose start, size and background are random, but fixed by its name."""
    rng = random.Random(path.name)
    background = (rng.randint(0, 40),) * 3
    x, y = (SIZE / 2 + rng.uniform(-15, 15) for _ in range(2))
    change = MOTIONS[motion]
    halfway = (x, y, rng.uniform(52, 62) if change[2] else rng.uniform(32, 42))
    frames = []
    for frame in range(N_FRAMES):
        time = frame / N_FRAMES - 0.4
        image = Image.new("RGB", (SIZE, SIZE), background)
        circle = tuple(middle + time * step for middle, step in zip(halfway, change, strict=True))
        ImageDraw.Draw(image).regular_polygon(circle, SIDES[shape], fill=COLOURS[colour])
        frames.append(image.tobytes())
    source = ffmpeg.input(
        "pipe:", format="rawvideo", pix_fmt="rgb24", s=f"{SIZE}x{SIZE}", r=FRAMES_PER_SECOND
    )
    with NamedTemporaryFile(suffix=".mp4") as encoded, written_aside(path) as stream:
        encoding = source.output(f"file:{encoded.name}", vcodec="mpeg4", **{"q:v": 2})
        encoding.run(input=b"".join(frames), quiet=True, overwrite_output=True)
        stream.write(encoded.read())


def make_videos(folder: Path, n_videos: int) -> dict[str, list[str]]:
    """Write ``video0.mp4`` and so on, unless they exist, and return each one's captions."""
    folder.mkdir(parents=True, exist_ok=True)
    kinds = list(product(COLOURS, SIDES, MOTIONS))
    random.Random(0).shuffle(kinds)
    videos = {
        folder / f"video{i}.mp4": kind for i, kind in enumerate(islice(cycle(kinds), n_videos))
    }
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda x: draw_video(x, *videos[x]), [x for x in videos if not x.exists()]))
    return {path.stem: [x.format(*kind) for x in TEMPLATES] for path, kind in videos.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the videos and captions.csv")
    parser.add_argument("--videos", type=int, default=144, help="how many (default: %(default)s)")
    args = parser.parse_args()
    captions = make_videos(args.folder, args.videos)
    table = io.StringIO()
    rows = [(f"{video}.mp4", caption) for video in captions for caption in captions[video]]
    csv.writer(table).writerows([("video", "caption"), *rows])
    write_text(args.folder / "captions.csv", table.getvalue())


if __name__ == "__main__":
    main()
