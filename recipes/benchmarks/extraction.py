"""Time clip4cap extract beside float32 open_clip fed by CLIP4Clip's OpenCV loop, and compare.

Videos that are not given are generated; the 2-hour one takes 4.5 GB of temporary disk. Needs Linux
and opencv-python-headless.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from timing import Finished, Row, print_rows, run

from onmt_clip4cap.extractors.settings import ENCODER_PRECISIONS, Hardware
from onmt_clip4cap.extractors.video.files import find_videos

CASES = ("encoder", "single", "short", "long", "two-hours", "middles", "eval")
MIN_MEAN_COSINE, MIN_COSINE, MAX_RECALL_GAP = 0.998, 0.99, 1.0


class Bench:
    """Runs each piece of work in a process of its own, for its start-up and its memory."""

    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder = args, folder
        self.env = {"XDG_STATE_HOME": str(folder)}  # where the random weights' place is noted
        self.options = ["--device", args.device, "--precision", args.precision]
        if args.random_weights:
            self.job("write_random_weights", path=folder / "random.pt")
            self.options += ["--vtm", str(folder / "random.pt")]

    def job(self, name: str, **arguments: object) -> tuple[Finished, Any]:
        """Call a function of extraction_jobs.py, and give the run and the function's result."""
        script = Path(__file__).with_name("extraction_jobs.py")
        call = json.dumps(arguments, default=str)
        finished = run(sys.executable, script, name, call, *self.options, env=self.env)
        return finished, json.loads(finished.stdout)

    @cached_property
    def short_videos(self) -> list[Path]:
        if not self.args.videos:
            self.job("write_short_videos", folder=self.folder / "short", count=self.args.n_videos)
        videos = find_videos([self.args.videos or self.folder / "short"])
        return list(videos.values())[: self.args.n_videos]

    def long_video(self, given: Path | None, minutes: int) -> Path:
        path = given or self.folder / f"{minutes}-minutes.mp4"
        if not path.exists():
            self.job("write_long_video", path=path, minutes=minutes)
        return path

    def rows(self, case: str) -> Iterator[Row]:
        match case:
            case "encoder":
                yield self.time_encoder()
            case "single":
                yield from self.time_extraction("1 short video", self.short_videos[:1])
            case "short":
                name = f"{len(self.short_videos)} short videos"
                yield from self.time_extraction(name, self.short_videos, self.args.captions)
            case "long":
                video = self.long_video(self.args.long_video, 10)
                yield from self.time_extraction("10 minutes of 1080p", [video])
            case "two-hours":
                video = self.long_video(self.args.two_hour_video, 120)
                yield from self.time_extraction("2 hours of 1080p", [video])
            case "middles":
                yield from self.time_middles()
            case "eval":
                yield self.time_eval()

    def time_encoder(self) -> Row:
        _, found = self.job("time_encoders")
        rate = found["n_frames"] / found["ours"]
        note = f"{found['precision']}: {rate:.0f} frames/s, {rate * found['gflop']:.0f} GFLOP/s"
        return Row(f"encoder, {found['n_frames']} frames", found["baseline"], found["ours"], note)

    def time_extraction(
        self, name: str, videos: Sequence[Path], captions: Path | None = None
    ) -> Iterator[Row]:
        theirs, ours, again = (self.folder / name / side for side in ("theirs", "ours", "again"))
        baseline, baseline_seconds = self.job("extract_baseline", videos=videos, folder=theirs)
        command = run("clip4cap", "extract", *videos, "-o", ours, *self.options, env=self.env)
        _, inside = self.job("extract_ours", videos=videos, folder=again)
        _, found = self.job("compare", videos=videos, folders=[theirs, ours], captions=captions)
        mean, worst, recalls = found["mean"], found["worst"], found["recalls"]
        agrees = mean >= MIN_MEAN_COSINE and found["worst_on_same_frames"] >= MIN_COSINE
        note = f"{found['n_frames']} frames, cosine mean {mean:.4f}, worst {worst:.4f}"
        note += f" ({found['worst_on_same_frames']:.4f} when resized alike)"
        if recalls:
            note += f"; R@1 {recalls[1]:.1f}, baseline {recalls[0]:.1f}"
            agrees &= abs(recalls[1] - recalls[0]) <= MAX_RECALL_GAP
        memory = (
            f"{command.peak_gigabytes:.2f} GB and up to {inside['worker_gigabytes']:.2f} for each "
            f"decoder, baseline {baseline.peak_gigabytes:.2f} GB"
        )
        yield Row(f"extract, {name}", baseline.seconds, command.seconds, note, agrees)
        yield Row("  once the model is loaded", baseline_seconds, inside["seconds"], memory)
        if "decoding_seconds" in inside:
            yield Row("  decoding alone", None, inside["decoding_seconds"])

    def time_middles(self) -> Iterator[Row]:
        two_hours = self.long_video(self.args.two_hour_video, 120)
        for name, video in (("1 short video", self.short_videos[0]), ("2 hours", two_hours)):
            options = ["-o", self.folder / f"middles of {name}", "--frames", 4, *self.options]
            command = run("clip4cap", "extract", video, *options, env=self.env)
            yield Row(f"extract --frames 4, {name}", None, command.seconds)

    def time_eval(self) -> Row:
        videos, captions = self.short_videos, self.args.captions
        if not captions:
            captions = self.folder / "captions.csv"
            lines = [f"{video.stem},this is video number {n}" for n, video in enumerate(videos)]
            captions.write_text("\n".join(["video_id,caption", *lines]))
        data = ["--videos", *videos, "--captions", captions, "--allow-missing-videos"]
        command = run("clip4cap", "vtm", "eval", *data, "--json", *self.options, env=self.env)
        recall = json.loads(command.stdout)["text_to_video"]["R@1"]
        note = f"R@1 {recall:.1f}; {command.peak_gigabytes:.2f} GB"
        return Row(f"vtm eval, {len(videos)} videos", None, command.seconds, note)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="?", help="a folder of short videos, such as MSR-VTT's")
    parser.add_argument("--captions", type=Path, help="their annotation file, to compare retrieval")
    parser.add_argument("--n-videos", type=int, default=140, help="how many of them to time")
    parser.add_argument("--long-video", type=Path, help="10 minutes of 1080p")
    parser.add_argument("--two-hour-video", type=Path, help="2 hours of 1080p")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--device", default=Hardware.device)
    parser.add_argument("--precision", choices=ENCODER_PRECISIONS, default=Hardware.precision)
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args, Path(folder))
        print_rows(row for case in args.cases for row in bench.rows(case))


if __name__ == "__main__":
    main()
