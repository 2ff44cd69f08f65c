"""What a report says: several systems' captions and scores on one set of videos."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from onmt_clip4cap.corpora.hypotheses import read_systems
from onmt_clip4cap.corpora.references import references_to_score
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.metrics.bootstrap import N_RESAMPLES, Bootstrap
from onmt_clip4cap.metrics.names import METRIC_KEYS, checked_metrics, printed_name
from onmt_clip4cap.metrics.score_files import default_metrics
from onmt_clip4cap.metrics.scoring import Scorer
from onmt_clip4cap.storage import PathLike

MAX_SYSTEMS = 100  # every pair is compared
MAX_CHARACTERS = 100_000_000  # of text; 100 systems on MSR-VTT's test set take a fifth of this


@dataclass(frozen=True)
class Systems:
    """Each system's captions under its name, and the references of the same videos."""

    captions: dict[str, dict[str, str]]
    references: dict[str, list[str]]


def name_systems(
    hypotheses: Sequence[PathLike],
    references: PathLike,
    videos: PathLike | None,
    names: Sequence[str] | None,
    partial: bool,
) -> Systems:
    """Read the files as ``clip4cap score`` would, and check that they cover the same videos."""
    if not 0 < len(hypotheses) <= MAX_SYSTEMS:
        raise InputError(f"a report takes 1 to {MAX_SYSTEMS} systems, not {len(hypotheses)}")
    names = names or _short_names(hypotheses)
    if len(names) != len(hypotheses):
        raise InputError(f"there are {len(hypotheses)} files but {len(names)} --names")
    if repeated := {name for name in names if names.count(name) > 1}:
        raise InputError(f"more than one system is {listed(repeated)}; tell them apart by --names")
    systems = read_systems(hypotheses, videos)
    known, _ = references_to_score(systems[0], hypotheses[0], references, bool(videos or partial))
    texts = [*known.values(), *(captions.values() for captions in systems)]
    if sum(len(text) + 20 for group in texts for text in group) > MAX_CHARACTERS:
        raise InputError(
            f"the page would hold over {MAX_CHARACTERS:,} characters; give fewer systems, or "
            "choose videos with --videos"
        )
    return Systems(dict(zip(names, systems, strict=True)), known)


def _short_names(paths: Sequence[PathLike]) -> list[str]:
    """Name files by as little of their paths as tells them apart."""
    whole = [os.path.abspath(path) for path in paths]  # noqa: PTH100  # links keep their names
    common = os.path.commonpath([Path(path).parent for path in whole])
    relative = [Path(path).relative_to(common) for path in whole]
    for names in ([path.stem for path in relative], [str(x.parent / x.stem) for x in relative]):
        if len(set(names)) == len(names):
            return names
    return list(map(str, relative))


def describe(systems: Systems, metrics: Iterable[str] | None) -> dict[str, Any]:
    """Score the systems, and lay out all text and figures as the page's script reads them.

    Scores are ×100. ``differences[metric][a][b]`` is system ``a`` minus the earlier system ``b``.
    """
    metrics = checked_metrics(
        default_metrics(len(systems.references)) if metrics is None else metrics
    )
    with Scorer(systems.references, metrics) as scorer:
        scores = {name: scorer.score(captions) for name, captions in systems.captions.items()}
    bootstrap = Bootstrap(scores)
    keys = [METRIC_KEYS[metric] for metric in metrics]
    return {
        "signature": scorer.signature,
        "nResamples": N_RESAMPLES,
        "metrics": list(map(printed_name, keys)),
        "videos": scorer.videos,
        "references": list(systems.references.values()),
        "systems": [
            {
                "name": name,
                "captions": [captions[video] for video in scorer.videos],
                "nEmpty": scores[name].n_empty,
                "scores": [(100 * scores[name].by_key[key].each).round(1).tolist() for key in keys],
                "intervals": [_percent(bootstrap.interval(name, key)) for key in keys],
            }
            for name, captions in systems.captions.items()
        ],
        "differences": [_differences(bootstrap, list(scores), key) for key in keys],
    }


def _differences(bootstrap: Bootstrap, names: list[str], key: str) -> list[list[list[float]]]:
    rows: dict[str, list[list[float]]] = {name: [] for name in names}
    for earlier, later in combinations(names, 2):
        *interval, p_value = bootstrap.difference(later, earlier, key)
        rows[later].append([*_percent(interval), round(p_value, 5)])
    return list(rows.values())


def _percent(values: Iterable[float]) -> list[float]:
    return [round(100 * value, 4) for value in values]
