"""Preparing the user's own captions."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from onmt_clip4cap.corpora.columns import Columns
from onmt_clip4cap.corpora.corpus import Corpus
from onmt_clip4cap.corpora.formats import read_corpus
from onmt_clip4cap.corpora.prepared import SPLITS, Output, Prepared, Splits, write_prepared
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
    """Prepare any annotation files, split by their split column or else at random.

    Args:
        paths: CSV, TSV, JSON or JSON Lines files; MSR-VTT and COCO files count as having no
            split column.
        output: where and how to write.
        columns: headings that are not among the usual ones.
        random_split: how to split the usable videos when there is no split column.
        resplit: ignore the split column.
    """
    corpus = Corpus()
    for path in paths:
        corpus.add(read_corpus(path, columns), path)
    corpus = corpus.named_like(output.featured_videos())
    videos = output.usable(list(corpus.captions), corpus)
    if corpus.split_labels and not resplit:
        logger.info("Splitting by the split column; --resplit ignores it")
        splits = _labelled_splits(videos, corpus, listed(paths))
    else:
        splits = (random_split or RandomSplit()).of(videos)
    skipped = sorted(corpus.captions.keys() - set(videos))
    return write_prepared(corpus, splits, skipped, output, paths)


def _labelled_splits(videos: Sequence[str], corpus: Corpus, source: str) -> Splits:
    splits: Splits = {split: [] for split in SPLITS}
    for video in sorted(videos):
        splits[corpus.labelled_split(video, source)].append(video)
    return splits
