"""Time onmt_preprocess, onmt_train and onmt_translate against stock OpenNMT-py's transformer."""

import argparse
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from task import DIM, Task
from timing import STOCK, Finished, Row, print_rows, run

WARM_UP_STEPS = 3
OURS = "-encoder_type clip4cap -decoder_type clip4cap"
TRANSFORMER = (
    "-encoder_type transformer -decoder_type transformer -position_encoding -optim adam "
    "-share_decoder_embeddings -learning_rate 0.0003 -label_smoothing 0.1 -dropout 0.1 "
    "-normalization tokens -param_init 0 -param_init_glorot"
)
# Models trained for a few steps end their captions anywhere, so both write one of the usual length.
SEARCH = "-beam_size 5 -min_length 10 -max_length 10 -report_time"


def time_preprocess(task: Task) -> Iterator[Row]:
    stock = run("onmt_preprocess", *task.preprocess_options("stock"), env=STOCK)
    ours = run("onmt_preprocess", *task.preprocess_options("ours"))
    stock_imports = run("onmt_preprocess", "-h", env=STOCK).seconds
    our_imports = run("onmt_preprocess", "-h").seconds
    names = (task.folder / "train.src").read_text().split()
    features = sum((task.folder / "features" / name).stat().st_size for name in set(names))
    stock_size, our_size = (
        1 + sum(path.stat().st_size for path in task.folder.glob(f"{side}.*.pt")) / features
        for side in ("stock", "ours")
    )
    sizes = [re.findall(r"tgt vocab size: (\d+)", side.stderr) for side in (stock, ours)]
    yield Row(
        f"onmt_preprocess, {len(names)} captions",
        stock.seconds,
        ours.seconds,
        f"{_memory(stock, ours)}; on disk {our_size:.2f}x the features, stock {stock_size:.0f}x",
    )
    yield Row(
        "  imports aside",
        stock.seconds - stock_imports,
        ours.seconds - our_imports,
        f"vocabularies of {sizes[0][0]} and {sizes[1][0]}",
        agrees=sizes[0] == sizes[1],
    )


@dataclass(frozen=True)
class Models:
    """A stock and a clip4cap model of one size, trained and run alike."""

    task: Task
    width: int
    batch_size: int
    n_steps: int
    on_gpu: bool

    def time_train(self, precisions: list[str], stock_options: str) -> Iterator[Row]:
        sizes = f"-word_vec_size {self.width} -feat_vec_size {DIM}"
        stock = self._train("stock", f"{TRANSFORMER} {sizes} {stock_options}")
        for precision in filter("int8".__ne__, precisions):
            ours = self._train("ours", f"{OURS} -model_dtype {precision}")
            work = f"onmt_train, {self.width} wide, {precision}"
            yield Row(
                f"{work}, {self.n_steps} steps", stock.seconds, ours.seconds, _memory(stock, ours)
            )
            rate = f"{self.batch_size / self._step_seconds(ours):.0f} captions/s"
            yield Row(
                f"  a step of {self.batch_size} captions",
                self._step_seconds(stock),
                self._step_seconds(ours),
                rate,
            )

    def time_translate(self, precisions: list[str], n_videos: int) -> Iterator[Row]:
        stock, _ = self._translate("stock", n_videos)
        # Blocking n-grams, though none this long can occur, selects OpenNMT-py's own search.
        _, plain = self._translate("ours", min(n_videos, 128), "-fp32 -block_ngram_repeat 11")
        for precision in precisions:
            ours, captions = self._translate(
                "ours", n_videos, "" if precision == "auto" else f"-{precision}"
            )
            n_same = sum(map(str.__eq__, captions, plain))
            work = f"onmt_translate, {self.width} wide, {precision}, {len(captions)} videos"
            yield Row(
                work,
                stock.seconds,
                ours.seconds,
                f"{_memory(stock, ours)}; {n_same} of {len(plain)} captions are the plain search's",
                agrees=precision != "fp32" or n_same == len(plain),
            )
            yield Row("  the translator alone", _translate_seconds(stock), _translate_seconds(ours))

    def _train(self, side: str, options: str) -> Finished:
        width = self.width
        options += f" -rnn_size {width} -heads {width // 64} -transformer_ff {4 * width}"
        options += f" -model_type vec -enc_layers 1 -dec_layers 3 -batch_size {self.batch_size}"
        options += f" -train_steps {self.n_steps} -report_every 1 -seed 1"
        options += " -gpu_ranks 0" * self.on_gpu
        files = self.task.train_options(side, f"{side}_{width}")
        return run("onmt_train", *files, *options.split(), env=STOCK if side == "stock" else {})

    def _step_seconds(self, training: Finished) -> float:
        stamps = re.findall(r"^\[(.*),(\d+) INFO\] Step", training.stderr, re.MULTILINE)
        ends = [datetime.fromisoformat(f"{second}.{part}").timestamp() for second, part in stamps]
        return (ends[-1] - ends[WARM_UP_STEPS - 1]) / (self.n_steps - WARM_UP_STEPS)

    def _translate(self, side: str, n_videos: int, options: str = "") -> tuple[Finished, list[str]]:
        task, output = self.task, self.task.folder / "captions.txt"
        model = task.folder / f"{side}_{self.width}_step_{self.n_steps}.pt"
        files = task.translate_options(model, task.first_videos("test", n_videos), output)
        options += f" {SEARCH} " + ("-gpu 0 -batch_size 1024" if self.on_gpu else "-batch_size 128")
        env = STOCK if side == "stock" else {}
        return run(
            "onmt_translate", *files, *options.split(), env=env
        ), output.read_text().splitlines()


def _translate_seconds(translation: Finished) -> float:
    return float(re.findall(r"Total translation time \(s\): (\S+)", translation.stderr)[0])


def _memory(stock: Finished, ours: Finished) -> str:
    return f"{ours.peak_gigabytes:.1f} GB, stock {stock.peak_gigabytes:.1f}"


def rows(args: argparse.Namespace) -> Iterator[Row]:
    task = Task.make(args.annotations, args.work)
    if not args.reuse:
        yield from time_preprocess(task)
    for width in args.widths:
        models = Models(task, width, args.batch_size, args.steps, args.device == "cuda")
        if not args.reuse:
            yield from models.time_train(args.precisions, args.stock_options)
        for n_videos in args.videos:
            yield from models.time_translate(args.precisions, n_videos)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("annotations", type=Path, help="MSR-VTT's")
    add("work", type=Path, help="a folder with room for 8 GB, most of it stock's shard")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--precisions", nargs="+", choices=["auto", "fp32", "int8"], default=["fp32", "auto"])
    add("--widths", nargs="+", type=int, default=[512, 768])
    add("--batch-size", type=int, default=128, help="in training (%(default)s)")
    add("--steps", type=int, default=15, help=f"of which {WARM_UP_STEPS} warm up (%(default)s)")
    add("--videos", nargs="+", type=int, default=[2990], help="how many to caption (%(default)s)")
    add("--reuse", action="store_true", help="only caption, with an earlier run's models")
    add("--stock-options", default="", help="more for stock training, such as '-model_dtype fp16'")
    print_rows(rows(parser.parse_args()))


if __name__ == "__main__":
    main()
