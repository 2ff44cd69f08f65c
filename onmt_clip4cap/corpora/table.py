"""Preparing the user's own captions."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from onmt_clip4cap.corpora.columns import Columns
from onmt_clip4cap.corpora.msrvtt_ids import label_standard_splits, report_departures
from onmt_clip4cap.corpora.prepared import Output, Prepared, Splits, write_prepared
from onmt_clip4cap.corpora.readers.formats import read_file
from onmt_clip4cap.corpora.tables import Annotations
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.storage import PathLike

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RandomSplit:
    """A split by video that depends on the ids and the seed alone, not on the rows' order."""

    val_fraction: float = 0.1
    test_fraction: float = 0.1
    seed: int = 0

    def __post_init__(self) -> None:
        val, test = self.val_fraction, self.test_fraction
        if not (val >= 0 and test >= 0 and val + test < 1):
            raise InputError(
                f"--val-fraction {val:g} and --test-fraction {test:g} must each be 0 or more, "
                "and add up to less than 1"
            )

    def of(self, videos: Sequence[str]) -> Splits:
        fewest = 2 if len(videos) >= 6 else 1  # CIDEr needs two videos
        n_val, n_test = (
            max(fewest, round(fraction * len(videos))) if fraction else 0
            for fraction in (self.val_fraction, self.test_fraction)
        )
        if n_val + n_test >= len(videos):
            raise InputError(
                f"{len(videos)} videos are too few to hold out {n_val} for validation and "
                f"{n_test} for testing; add videos, or lower --val-fraction or --test-fraction"
            )
        drawn = sorted(videos, key=self._lot)
        return {
            "train": sorted(drawn[n_test + n_val :]),
            "val": sorted(drawn[n_test : n_test + n_val]),
            "test": sorted(drawn[:n_test]),
        }

    def _lot(self, video: str) -> bytes:
        return hashlib.sha256(f"{self.seed} {video}".encode(errors="replace")).digest()


def prepare_table(
    paths: Sequence[PathLike],
    output: Output,
    columns: Columns | None = None,
    random_split: RandomSplit | None = None,
    resplit: bool = False,
) -> Prepared:
    """Prepare any annotation files, split as they say or else at random.

    Args:
        paths: CSV, TSV, JSON or JSON Lines files.
        output: where and how to write.
        columns: headings that are not among the usual ones.
        random_split: how to split the usable videos when the files do not.
        resplit: ignore the files' splits.
    """
    corpus = Annotations()
    for path in paths:
        corpus.add(read_file(path, columns), path)
    corpus = corpus.named_like(output.featured_videos())
    videos = output.usable(list(corpus.captions), corpus)
    splits = None if resplit else own_splits(videos, corpus, listed(paths))
    splits = splits or (random_split or RandomSplit()).of(videos)
    if corpus.is_msrvtt:
        report_departures(splits, listed(paths))
    skipped = sorted(corpus.captions.keys() - set(videos))
    return write_prepared(corpus, splits, skipped, output, paths)


def own_splits(videos: Sequence[str], corpus: Annotations, source: str) -> Splits | None:
    """Give the splits that the files state, unless a part of MSR-VTT is of no use with them."""
    if corpus.is_msrvtt:
        label_standard_splits(corpus, source)
    if not corpus.split_labels:
        return None
    splits = corpus.labelled_splits(sorted(videos), source)
    if corpus.is_msrvtt and len(splits["train"]) in (0, len(videos)):
        logger.warning(
            "%s: %s of these videos are training videos, so they are split at random",
            *(source, "all" if splits["train"] else "none"),
        )
        return None
    logger.info("Keeping the splits of %s; --resplit draws new ones", source)
    return splits
