"""Time clip4cap stops against the vid2text tutorial's loop, on the same checkpoints.

The loop runs onmt_translate and then a pycocoevalcap script for each checkpoint. It keeps the
plugin on, since it could not read the checkpoints otherwise, and so has our faster search too.
"""

import argparse
import csv
import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from task import Task
from timing import Row, print_rows, run

STEPS_APART = 15


def train(task: Task, n_checkpoints: int) -> dict[int, Path]:
    run("onmt_preprocess", *task.preprocess_options("run"))
    options = "-encoder_type clip4cap -decoder_type clip4cap -rnn_size 256 -seed 1"
    options += f" -train_steps {n_checkpoints * STEPS_APART} -save_checkpoint_steps {STEPS_APART}"
    name = task.folder / "run"
    run("onmt_train", *task.train_options("run", "run"), *options.split())
    steps = range(STEPS_APART, n_checkpoints * STEPS_APART + 1, STEPS_APART)
    return {step: Path(f"{name}_step_{step}.pt") for step in steps}


def rows(args: argparse.Namespace) -> Iterator[Row]:
    task = Task.make(args.annotations, args.work)
    checkpoints = train(task, args.checkpoints)
    videos, references = task.first_videos("val", args.videos), task.folder / "val.refs.json"
    captions, output = task.folder / "captions.txt", task.folder / "stops"

    scores, loop_seconds, meteor_seconds = {}, 0.0, 0.0
    for step, checkpoint in checkpoints.items():
        options = task.translate_options(checkpoint, videos, captions)
        loop_seconds += run("onmt_translate", *options, "-max_length", 20).seconds
        scoring = run(
            sys.executable, Path(__file__).with_name("coco.py"), captions, videos, references
        )
        printed = json.loads(scoring.stdout)
        scores[step] = printed["scores"]
        loop_seconds += scoring.seconds
        meteor_seconds += printed["meteor_seconds"]

    for metrics, seconds in [
        ("bleu,rouge,cider,meteor", loop_seconds),
        ("bleu,rouge,cider", loop_seconds - meteor_seconds),
    ]:
        shutil.rmtree(output, ignore_errors=True)  # with its cache
        ours = run(
            *("clip4cap", "stops", *checkpoints.values(), "--features", task.folder / "features"),
            *("--videos", videos, "--refs", references, "--metrics", metrics, "-o", output),
            *("--max-length", 20, "--device", "cpu"),
        )
        table = csv.DictReader((output / "stops.csv").read_text().splitlines())
        found = {x["score"]: int(x["step"]) for x in table if x["score"] in scores[STEPS_APART]}
        expected = {key: max(scores, key=lambda step: scores[step][key]) for key in found}
        work = f"stops, {len(checkpoints)} checkpoints, {metrics}"
        yield Row(work, seconds, ours.seconds, f"steps {list(found.values())}", found == expected)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path, help="MSR-VTT's")
    parser.add_argument("work", type=Path, help="a folder with room for 2 GB")
    parser.add_argument("--checkpoints", type=int, default=20, help="(%(default)s)")
    parser.add_argument("--videos", type=int, default=100, help="as in the tutorial (%(default)s)")
    print_rows(rows(parser.parse_args()))


if __name__ == "__main__":
    main()
