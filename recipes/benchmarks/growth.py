"""Check that ten times the usual job takes at most about ten times the time and memory.

In each row the baseline is our own time on the usual job, multiplied by how much the job grew.
"""

import argparse
import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from task import Task, read_coco
from timing import Finished, Row, print_rows, run

MODEL = "-encoder_type clip4cap -decoder_type clip4cap -rnn_size 64 -dec_layers 1 -train_steps 5"


def copy_task(task: Task, n_copies: int) -> Task:
    """Make a task that trains and tests on every video, ``n_copies`` times under other names."""
    copy = Task(task.folder / f"times{n_copies}")
    if (copy.folder / "test.refs.json").exists():
        return copy
    (copy.folder / "features").mkdir(parents=True, exist_ok=True)
    whole = {k: x for split in ("train", "val", "test") for k, x in task.references(split).items()}
    names = {f"{video}-{i}": video for i in range(n_copies) for video in whole}
    for name, video in names.items():
        if not (link := copy.folder / "features" / f"{name}.npy").exists():
            os.link(task.folder / "features" / f"{video}.npy", link)
    for file, spell in [("train.src", "{0}\n"), ("train.tgt", "{1}\n")]:
        with (copy.folder / file).open("w") as stream:
            stream.writelines(spell.format(k, x) for k in names for x in whole[names[k]])
    (copy.folder / "test.videos").write_text("".join(f"{name}\n" for name in names))
    with (copy.folder / "test.refs.json").open("w") as stream:
        json.dump({name: whole[video] for name, video in names.items()}, stream)
    return copy


def pipeline(task: Task) -> dict[str, Finished]:
    name, captions = task.folder / "run", task.folder / "captions.txt"
    videos, references = task.folder / "test.videos", task.folder / "test.refs.json"
    translate = task.translate_options(Path(f"{name}_step_5.pt"), videos, captions)
    return {
        "onmt_preprocess": run("onmt_preprocess", *task.preprocess_options("run")),
        "onmt_train, 5 steps": run("onmt_train", *task.train_options("run", "run"), *MODEL.split()),
        "onmt_translate": run("onmt_translate", *translate, "-max_length", 3, "-beam_size", 1),
        "score": run("clip4cap", "score", captions, "--videos", videos, "--refs", references),
    }


def vote(task: Task, n_systems: int) -> Finished:
    """Vote among systems that each answer with references picked at random."""
    references, random = read_coco(task.folder / "test.refs.json"), np.random.default_rng(0)
    files = [task.folder / f"system{number}.txt" for number in range(n_systems)]
    for file in files:
        file.write_text("".join(f"{x[random.integers(len(x))]}\n" for x in references.values()))
    (videos := task.folder / "voted.videos").write_text("\n".join(references))
    options = ["--videos", videos, "--metrics", "bleu,cider", "-o", task.folder / "voted.txt"]
    return run("clip4cap", "vote", *files, *options)


def compare(work: str, usual: Finished, large: Finished, growth: float) -> Row:
    note = f"{large.peak_gigabytes:.2f} GB, up from {usual.peak_gigabytes:.2f}"
    return Row(work, growth * usual.seconds, large.seconds, note)


def rows(args: argparse.Namespace) -> Iterator[Row]:
    task = Task.make(args.annotations, args.work)
    usual, large = (pipeline(copy_task(task, n)) for n in (1, args.factor))
    for command in usual:
        work = f"{command}, {args.factor} times all videos"
        yield compare(work, usual[command], large[command], args.factor)
    # Each system's caption is compared with every other's.
    yield compare("vote, 59 systems for 6", vote(task, 6), vote(task, 59), 59 * 58 / (6 * 5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path, help="MSR-VTT's")
    parser.add_argument("work", type=Path, help="a folder with room for 1 GB")
    parser.add_argument("--factor", type=int, default=10, help="(%(default)s)")
    print_rows(rows(parser.parse_args()))


if __name__ == "__main__":
    main()
