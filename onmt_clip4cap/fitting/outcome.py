"""Comparing the start with the result on held-out videos: ``scores.json`` and ``report.html``."""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from onmt_clip4cap.compute.devices import choose_device
from onmt_clip4cap.decoding.describing import Describer
from onmt_clip4cap.decoding.loading import load_model
from onmt_clip4cap.extractors.settings import Hardware
from onmt_clip4cap.fitting.material import Material
from onmt_clip4cap.fitting.trials import Trial
from onmt_clip4cap.metrics.bootstrap import Bootstrap
from onmt_clip4cap.metrics.scoring import Scorer
from onmt_clip4cap.report.page import write_page
from onmt_clip4cap.report.results import Systems
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.writing import write_text

FEWEST_FOR_INTERVALS, N_EXAMPLES = 30, 3


@dataclass(frozen=True)
class Outcome:
    """What ``clip4cap train`` has made.

    Attributes:
        model: The checkpoint to caption with.
        scores: What ``scores.json`` holds.
        examples: A few videos, each with the model's caption and one of the user's.
    """

    model: Path
    scores: dict[str, Any]
    examples: list[tuple[Path, str, str]]


def assess(
    material: Material,
    models: Mapping[str, PathLike],
    trials: Sequence[Trial],
    folder: Path,
    hardware: Hardware,
) -> Outcome:
    """Caption with the ``start``, if any, and the ``result``, and write both files."""
    held_out = [split for split in ("val", "test") if len(material.captions.get(split, ())) > 1]
    shown = held_out[-1] if held_out else "train"
    captions = _captions(material, models, held_out or [shown], hardware)
    scores = {split: _scores(material.captions[split], captions[split]) for split in held_out}
    scores |= {
        "trials": {
            x.name: {"CIDEr": x.score, "consensus": x.consensus} for x in trials if x.score >= 0
        },
        "videos": {split: len(videos) for split, videos in material.captions.items()},
    }
    summary = {"scale": "pycocoevalcap's", **scores, "left_out": material.left_out}
    write_text(folder / "scores.json", json.dumps(summary, indent=2) + "\n")

    references = material.captions[shown]
    note = {
        "test": "These videos played no part in training, or in choosing the model.",
        "val": "These videos chose the model, so its scores on them are somewhat high.",
        "train": "There are too few videos to hold any out. The model has learnt these by heart.",
    }[shown]
    files = {video: material.files[video] for video in references}
    systems = Systems(captions[shown], references)
    write_page(systems, folder / "report.html", files, note=note, figure=_learning_curve(trials))
    examples = [(files[x], captions[shown]["result"][x], references[x][0]) for x in references]
    return Outcome(Path(models["result"]), summary, examples[:: -(-len(examples) // N_EXAMPLES)])


def _captions(
    material: Material, models: Mapping[str, PathLike], splits: Sequence[str], hardware: Hardware
) -> dict[str, dict[str, dict[str, str]]]:
    """By split, system and video."""
    captions: dict[str, dict[str, dict[str, str]]] = {split: {} for split in splits}
    for name, path in models.items():
        describe = Describer(load_model(path, choose_device(hardware.device)), hardware.precision)
        for split in splits:
            videos = material.captions[split]
            said = (x.caption for x in describe(material.read(videos), str(material.features)))
            captions[split][name] = dict(zip(videos, said, strict=True))
    return captions


def _scores(
    references: Mapping[str, list[str]], captions: Mapping[str, Mapping[str, str]]
) -> dict[str, Any]:
    scorer = Scorer(references)
    scores = {name: scorer.score(of_system) for name, of_system in captions.items()}
    entry: dict[str, Any] = {name: x.overall for name, x in scores.items()}
    if len(references) >= FEWEST_FOR_INTERVALS:
        bootstrap = Bootstrap(scores)
        entry["CIDEr"] = bootstrap.interval("result", "CIDEr")._asdict()
        if "start" in scores:
            entry["CIDEr_gain"] = bootstrap.difference("result", "start", "CIDEr")._asdict()
    return entry | {"signature": scorer.signature}


def _learning_curve(trials: Sequence[Trial]) -> bytes | None:
    """Draw each trial's validation CIDEr against its steps, as a PNG."""
    figure = Figure(figsize=(8, 2.8), layout="constrained")
    panel = figure.add_subplot(xlabel="Training step", ylabel="Validation CIDEr ×100, by beam")
    for trial in trials:
        points = [(n, 100 * x["CIDEr"]) for n, x in trial.curve.items() if "CIDEr" in x]
        if points:
            panel.plot(*zip(*points, strict=True), marker="o", label=trial.name)
    if not panel.lines:
        return None
    panel.legend()
    figure.savefig(stream := io.BytesIO(), format="png")
    return stream.getvalue()
