"""MSR-VTT and the four ways in which papers split it."""

import logging
from collections.abc import Sequence
from pathlib import Path

from onmt_clip4cap.corpora.lists import read_video_ids
from onmt_clip4cap.corpora.msrvtt_ids import label_standard_splits, other_ids, report_departures
from onmt_clip4cap.corpora.prepared import Output, Prepared, Splits, usable_splits, write_prepared
from onmt_clip4cap.corpora.readers.formats import read_file
from onmt_clip4cap.corpora.tables import Annotations
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.storage import PathLike

logger = logging.getLogger(__name__)

SPLIT_CHOICES = ("6k", "7k", "9k", "10k")
STANDARD_SPLIT = SPLIT_CHOICES[0]

_TEST_LIST, _TRAIN_LIST = "MSRVTT_JSFUSION_test.csv", "MSRVTT_train.9k.csv"
_LIST_NAMES = (_TEST_LIST, _TRAIN_LIST, "MSRVTT_train.7k.csv")


def prepare_msrvtt(
    paths: Sequence[PathLike],
    output: Output,
    split: str = STANDARD_SPLIT,
    test_list: PathLike | None = None,
    train_list: PathLike | None = None,
) -> Prepared:
    """Prepare one of MSR-VTT's splits.

    Args:
        paths: the annotation files, or their folder.
        output: where and how to write.
        split: ``6k`` (the standard split), ``7k``, ``9k`` or ``10k``.
        test_list: the 1k-A test videos, which ``7k`` and ``9k`` test on.
        train_list: the other 9,000 videos, if that is the list at hand. With neither list,
            CLIP4Clip's are looked for among and beside the annotations.
    """
    if split not in SPLIT_CHOICES:
        raise InputError(f"MSR-VTT has no split {split!r}; choose from {listed(SPLIT_CHOICES)}")
    if (test_list or train_list) and split not in ("7k", "9k"):
        raise InputError(f"the {split} split takes no list; pass --split 7k or --split 9k")
    files = [file for path in paths for file in _files(Path(path))]
    corpus = _read_msrvtt([file for file in files if file.name not in _LIST_NAMES])
    splits = _standard_splits(corpus, listed(files))
    if split != STANDARD_SPLIT:
        if not (test_list or train_list):
            test_list, train_list = _beside(files, _TEST_LIST), _beside(files, _TRAIN_LIST)
        splits = _larger_splits(split, splits, test_list, train_list)
    splits, skipped = usable_splits(splits, corpus, output)
    lists = filter(None, [test_list, train_list])
    return write_prepared(corpus, splits, skipped, output, [*files, *lists])


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(path.glob("*_videodatainfo.json")) or list(path.glob("MSRVTT_data.json"))
    if not files:
        raise InputError(f"{path} holds neither *_videodatainfo.json nor MSRVTT_data.json")
    return files


def _beside(files: Sequence[Path], name: str) -> Path | None:
    return next((file.with_name(name) for file in files if file.with_name(name).exists()), None)


def _read_msrvtt(files: Sequence[Path]) -> Annotations:
    if not files:
        raise InputError("only lists were given; add MSR-VTT's JSON annotation files")
    corpus = Annotations()
    for file in files:
        part = read_file(file)
        numbers = filter(str.isdigit, part.captions)
        corpus.add(part.renamed(other_ids(numbers)), file)
    corpus.aliases |= other_ids(corpus.captions)  # so that the references take results with either
    return corpus


def _standard_splits(corpus: Annotations, source: str) -> Splits:
    label_standard_splits(corpus, source)
    videos = sorted(corpus.captions, key=lambda video: (len(video), video))
    if stranger := next((video for video in videos if video not in corpus.split_labels), None):
        raise InputError(
            f"{source}: {stranger} has no split, and is not one of MSR-VTT's video0 to "
            "video9999; use `clip4cap prepare table`"
        )
    splits = corpus.labelled_splits(videos, source)
    report_departures(splits, source)
    return splits


def _larger_splits(
    split: str, standard: Splits, test_list: PathLike | None, train_list: PathLike | None
) -> Splits:
    """Move the validation videos, and for 9k and 10k test videos too, into training."""
    train, test = standard["train"] + standard["val"], standard["test"]
    if not standard["train"] or (split != "7k" and not test):
        raise InputError(
            f"the {split} split needs both train_val_videodatainfo.json and test_videodatainfo.json"
        )
    if split == "7k" and not (test and (test_list or train_list)):
        logger.warning("Without the 1k-A list, 7k keeps the standard test split")
        return {"train": train, "test": test}
    held_out = [] if split == "10k" else _held_out(train + test, test_list, train_list)
    if leaked := sorted(set(held_out).intersection(train)):
        raise InputError(
            f"{test_list or train_list} would test on {len(leaked)} videos from outside the "
            f"standard test split ({listed(leaked)}); it is not a list of the 9k split"
        )
    if split == "7k":
        return {"train": train, "test": held_out}
    unseen = set(held_out)
    seen = [video for video in test if video not in unseen]
    if split == "9k" and not seen:
        raise InputError(
            f"{test_list or train_list} adds no video to the 7k split; it is not a 9k list"
        )
    logger.warning(
        "The %s split trains on the standard split's %d validation videos and %d of its test "
        "videos: do not score a model trained or tuned on it there",
        *(split, len(standard["val"]), len(seen)),
    )
    return {"train": train + seen, "test": held_out}


def _held_out(
    videos: Sequence[str], test_list: PathLike | None, train_list: PathLike | None
) -> list[str]:
    if test_list:
        return list(dict.fromkeys(read_video_ids(test_list)))
    if train_list:
        training = set(read_video_ids(train_list))
        if unknown := sorted(training.difference(videos)):
            raise InputError(
                f"{train_list} lists {len(unknown)} videos without captions: {listed(unknown)}"
            )
        return [video for video in videos if video not in training]
    raise InputError(
        f"the 9k split is defined by a list: put CLIP4Clip's {_TEST_LIST} or {_TRAIN_LIST} beside "
        "the annotations, or pass --test-list or --train-list"
    )
