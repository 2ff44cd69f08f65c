"""``clip4cap train``: from a folder of videos and a table of captions to a captioner."""

import filecmp
import logging
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

from onmt_clip4cap import __version__
from onmt_clip4cap.corpora.columns import Columns
from onmt_clip4cap.decoding.export import export
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.settings import DEFAULT_HARDWARE, Hardware
from onmt_clip4cap.extractors.video.files import fingerprint
from onmt_clip4cap.fitting.manner import style_for
from onmt_clip4cap.fitting.material import Captioned, gather, name_of
from onmt_clip4cap.fitting.outcome import Outcome, assess
from onmt_clip4cap.fitting.start import choose_start
from onmt_clip4cap.fitting.trials import Trials
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.outputs import CHECKPOINT, check_output
from onmt_clip4cap.storage.runs import claimed
from onmt_clip4cap.storage.writing import written_aside

logger = logging.getLogger(__name__)

STAGES = ("reading the videos", "training", "scoring")


def train(
    videos: PathLike,
    captions: PathLike,
    output: PathLike,
    start: PathLike | None = None,
    backbone: str | None = None,
    columns: Columns | None = None,
    resplit: bool = False,
    seed: int = 1,
    hardware: Hardware = DEFAULT_HARDWARE,
) -> Outcome:
    """Leave ``model.pt``, ``scores.json`` and ``report.html``. The same call again resumes.

    Args:
        videos: A folder. Videos without captions are not read.
        captions: A table with a video and a caption in each row.
        output: The folder for the results.
        start: ``"starter"``, ``"scratch"`` or a checkpoint; by default the starter, if it suits.
        backbone: The image model, in place of the starter's.
        columns: The table's headings, if they are not among the usual ones.
        resplit: Ignore the table's split column.
        seed: Of training. The split does not depend on it.
        hardware: The device, the precision and the number of decoders.
    """
    folder, work = Path(output), Path(output, "work")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{output} is a file; the output is a folder")
    if seed < 0:
        raise InputError(f"--seed must be 0 or more, not {seed}")
    for name, kind in {
        "model.pt": CHECKPOINT,
        "scores.json": "json",
        "report.html": "html",
    }.items():
        check_output(folder / name, [captions], [kind])
    captioned = Captioned.read(videos, captions, columns)
    origin = choose_start(start, backbone, captioned.captions, hardware)

    with claimed(work / ".lock", output), _details_logged_in(work / "log"):
        _begin("reading the videos")
        material = gather(captioned, origin, work, resplit)
        sizes = (f"{len(members)} {split}" for split, members in material.captions.items())
        logger.info("Videos: %s", ", ".join(sizes))

        _begin("training")
        weights = origin.model and fingerprint(Path(origin.model.source))
        run = material.lists / name_of(weights, seed, hardware.precision == "fp32", __version__)
        run.mkdir(exist_ok=True)
        origin = origin.copied_into(run, if_under=folder)  # model.pt is about to change
        trials = []
        for trial in Trials(material, origin, run, hardware, seed):
            trials.append(trial)
            if trial.score >= 0:
                search = "consensus" if trial.consensus else "beam search"
                logger.info(
                    "%s: validation CIDEr %.1f, by %s", trial.name, 100 * trial.score, search
                )
        best, style = max(trials, key=lambda x: x.score), style_for(material, origin)
        export(best.checkpoint, run / "model.pt", style=style, consensus=best.consensus)

        _begin("scoring")
        _publish(run / "model.pt", folder / "model.pt")
        models = {"start": origin.model.source} if origin.model else {}
        return assess(material, models | {"result": folder / "model.pt"}, trials, folder, hardware)


def _begin(stage: str) -> None:
    logger.info("Stage %d of %d: %s", STAGES.index(stage) + 1, len(STAGES), stage)


def _publish(made: Path, model: Path) -> None:
    """Copy a run's model to the name that users know, and keep any other that was there."""
    if model.exists() and not filecmp.cmp(made, model, shallow=False):
        names = (model.with_name(f"model-{number}.pt") for number in count(1))
        kept = model.rename(next(name for name in names if not os.path.lexists(name)))
        logger.info("The earlier model is now %s", kept)
    with written_aside(model, synced=True) as stream:
        stream.write(made.read_bytes())


@contextmanager
def _details_logged_in(path: Path) -> Iterator[None]:
    """Keep the trainer's lines, which speak of ``onmt_train``'s options, off the terminal."""
    trainer = logging.getLogger("onmt_clip4cap.training")
    before = trainer.level, trainer.propagate
    with closing(logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")) as file:
        trainer.addHandler(file)
        trainer.setLevel(logging.INFO)
        trainer.propagate = False
        try:
            yield
        finally:
            trainer.removeHandler(file)
            trainer.setLevel(before[0])
            trainer.propagate = before[1]
