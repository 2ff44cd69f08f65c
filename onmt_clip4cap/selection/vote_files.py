"""Voting among files of hypotheses."""

import logging
from collections.abc import Iterable, Sequence

from onmt_clip4cap.corpora.hypotheses import (
    WRITTEN_FORMATS,
    names_its_videos,
    read_systems,
    write_hypotheses,
)
from onmt_clip4cap.corpora.ids import IntegerId, check_all_in
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.metrics.names import VOTING_METRICS, printed_name
from onmt_clip4cap.selection.voting import Vote, vote
from onmt_clip4cap.selection.weak_models import Shortlist
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.outputs import check_output
from onmt_clip4cap.storage.text import composed, read_lines

logger = logging.getLogger(__name__)


def vote_files(
    hypotheses: Sequence[PathLike],
    output: PathLike,
    videos: PathLike | None = None,
    metrics: Iterable[str] = VOTING_METRICS,
    explain: Sequence[str] = (),
) -> str:
    """Vote among systems' files and write the winning captions.

    Args:
        hypotheses: COCO result files, or text files whose lines follow ``videos``.
        output: A COCO result file if the name ends in ``.json``, else a caption a line.
        videos: A list of the videos. Text output needs it if an input names its videos.
            Without it, text files' videos are their line numbers.
        explain: Videos whose choice to explain.

    Returns:
        For each video in ``explain``, a table of its candidates and their scores.
    """
    is_text = check_output(output, [*hypotheses, videos], WRITTEN_FORMATS) == "text"
    lacks_ids = videos is None and is_text
    systems = read_systems(hypotheses, _line_numbers(hypotheses, output) if lacks_ids else videos)
    explain = list(map(composed, explain))
    check_all_in(explain, systems[0], "--explain", hypotheses[0])
    result = vote(systems, metrics)
    integers = {str(v): v for system in systems for v in system if isinstance(v, IntegerId)}
    write_hypotheses(output, {integers.get(v, v): text for v, text in result.hypotheses.items()})
    return "".join(_explanation(result, video, hypotheses) for video in explain)


def drop_weak_models(
    hypotheses: Sequence[PathLike], validation_scores: Sequence[PathLike], shortlist: Shortlist
) -> list[PathLike]:
    """Give the files of the models that stay, best first, so that ties go to the best.

    Args:
        validation_scores: For each model, a file that ``clip4cap score --json`` printed.
    """
    if len(validation_scores) != len(hypotheses):
        raise InputError(
            f"there are {len(hypotheses)} files of hypotheses, "
            f"but {len(validation_scores)} of validation scores"
        )
    scores = [shortlist.read_score(path) for path in validation_scores]
    kept = shortlist.choose(scores)
    for index, path in enumerate(hypotheses):
        verdict = "Keeping" if index in kept else "Dropping"
        logger.info("%s %s (%s %.2f)", verdict, path, shortlist.rank_by, 100 * scores[index])
    if len(kept) < 2:
        raise InputError(f"only {hypotheses[kept[0]]} is left to vote; lower --min-ratio")
    return [hypotheses[index] for index in kept]


def _line_numbers(hypotheses: Sequence[PathLike], output: PathLike) -> list[str]:
    """Number the lines of text files, whose order the output can follow without a list."""
    if named := next(filter(names_its_videos, hypotheses), None):
        raise InputError(
            f"{named} names its videos, but {output} would hold only a caption a line; give the "
            "lines' order with --videos, or end the output's name in .json"
        )
    counts = [len(read_lines(path)) for path in hypotheses]
    for path, count in zip(hypotheses, counts, strict=True):
        if count != counts[0]:
            raise InputError(f"{path} has {count} lines but {hypotheses[0]} has {counts[0]}")
    return [str(number + 1) for number in range(counts[0])]


def _explanation(result: Vote, video: str, names: Sequence[PathLike]) -> str:
    row = list(result.candidates).index(video)
    columns = {"importance": result.importance[row]}
    columns |= {printed_name(key): scores[row] for key, scores in result.agreement.items()}
    lines = [f"{video} (scores ×100, * wins)", " " + "".join(f"{name:>11}" for name in columns)]
    for system in (-result.importance[row]).argsort(kind="stable"):
        mark = "*" if system == result.winners[row] else " "
        numbers = "".join(f"{100 * scores[system]:11.2f}" for scores in columns.values())
        lines.append(f"{mark}{numbers}  {names[system]}: {result.candidates[video][system]}")
    return "\n".join(lines) + "\n"
