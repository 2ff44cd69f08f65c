"""MSVD (YouTube2Text) in the layouts that circulate, under either of its two sets of ids."""

import logging
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from onmt_clip4cap.corpora.lists import read_video_ids
from onmt_clip4cap.corpora.prepared import (
    SPLITS,
    Output,
    Prepared,
    Splits,
    usable_splits,
    write_prepared,
)
from onmt_clip4cap.corpora.readers.formats import read_file
from onmt_clip4cap.corpora.readers.pickles import read_pickle
from onmt_clip4cap.corpora.tables import Annotations
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.text import read_lines

logger = logging.getLogger(__name__)

ID_CHOICES = ("youtube", "vid")

VAL_NUMBERS, TEST_NUMBERS = range(1201, 1301), range(1301, 1971)
# Each split's vidN numbers, and the CRC-32 of its YouTube ids, sorted and joined by spaces.
_STANDARD_SPLITS = {
    "train": (range(1, 1201), 0xA05151A0),
    "val": (VAL_NUMBERS, 0xA699BED5),
    "test": (TEST_NUMBERS, 0xE139E17E),
}
_VID = re.compile(r"vid([0-9]{1,4})")
_YOUTUBE_ID = re.compile(r"[\w-]{11}_\d+_\d+")

# File names in order of preference: captions as their authors wrote them come first.
_CAPTIONS = (
    *("CAP.pkl", "dict_movieID_caption.pkl", "AllVideoDescriptions.txt"),
    *("raw-captions.pkl", "raw-captions_mapped.pkl", "sents_*_lc_nopunc.txt", "*.csv"),
)
_MAPPINGS = ("dict_youtube_mapping.pkl", "youtube_mapping.txt")
_LISTS = {
    "train": ("train.pkl", "train_list.txt", "train_list_mapping.txt"),
    "val": ("valid.pkl", "val_list.txt", "val_list_mapping.txt"),
    "test": ("test.pkl", "test_list.txt", "test_list_mapping.txt"),
}


def prepare_msvd(paths: Sequence[PathLike], output: Output, ids: str | None = None) -> Prepared:
    """Prepare MSVD's standard split.

    Args:
        paths: folders or caption files. Lists and the mapping between the two sets of ids are
            looked for in the folders, one level below them, and beside the files.
        output: where and how to write.
        ids: ``youtube`` or ``vid``. By default videos are named as their features are or else,
            where the mapping is known, as the original video files are.
    """
    places = [Path(path) for path in paths]
    if absent := [place for place in places if not place.exists()]:
        raise InputError(f"{listed(absent)}: there is no such file or folder")
    corpus = read_msvd(places)
    featured = output.featured_videos()
    others = other_ids([*corpus.captions, *featured], places)
    corpus.aliases = {video: others[video] for video in corpus.captions if video in others}
    corpus = _with_ids(corpus, ids, featured)
    splits = _listed_splits(corpus, others, places) or _unlisted_splits(corpus)
    if unsplit := sorted(set(corpus.captions).difference(*splits.values())):
        logger.warning("Left out %d videos that are in no split: %s", len(unsplit), listed(unsplit))
    splits, skipped = usable_splits(splits, corpus, output)
    return write_prepared(corpus, splits, skipped, output, places)


def read_msvd(places: Sequence[Path]) -> Annotations:
    """Read the caption files among ``places`` or, if all are folders, the best ones in them."""
    companions = set(_MAPPINGS).union(*_LISTS.values())
    files = [place for place in places if not place.is_dir() and place.name not in companions]
    files = files or _find(places, _CAPTIONS)
    if not files:
        raise InputError(
            f"found no MSVD captions in {listed(places)}; also give a folder or file that has "
            f"them, such as {listed(_CAPTIONS)}"
        )
    logger.info("Reading captions from %s", listed(files))
    corpus = Annotations()
    for file in files:
        part = read_file(file)
        if split := re.search(r"(?<![a-z])(train|val|test)(?![a-z])", file.stem.lower()):
            part.split_labels = {video: {split[1]} for video in part.captions}
        corpus.add(part, file)
    return corpus


def other_ids(videos: Iterable[str], places: Sequence[Path]) -> dict[str, str]:
    """Map YouTube ids to ``vid1`` ... ``vid1970`` and back, as far as the files at hand allow."""
    if mapping_files := _find(places, _MAPPINGS):
        mapping = _read_mapping(mapping_files[0])
    else:
        mapping = _numbered(_listed_videos(places)) or _numbered(videos)
    return {**mapping, **{vid: youtube_id for youtube_id, vid in mapping.items()}}


def _find(places: Sequence[Path], patterns: Sequence[str]) -> list[Path]:
    """Give the files that match the first pattern that any match, all from one folder."""
    folders = [place if place.is_dir() else place.parent for place in places]
    for below in ("", "*/"):
        for pattern in patterns:
            for folder in folders:
                found = [file for file in folder.glob(below + pattern) if file.name[0] != "."]
                if found:
                    return sorted(file for file in found if file.parent == min(found).parent)
    return []


def _read_mapping(path: Path) -> dict[str, str]:
    if path.suffix == ".pkl":
        content = read_pickle(path)
        pairs = list(map(list, content.items())) if isinstance(content, dict) else [[]]
    else:
        pairs = [line.split() for line in read_lines(path) if line]
    mapping = {str(pair[0]): str(pair[1]) for pair in pairs if len(pair) == 2}
    if len(set(filter(_VID.fullmatch, mapping.values()))) != len(pairs):
        raise InputError(f"{path} must pair each YouTube id with a vidN of its own")
    return mapping


def _numbered(videos: Iterable[str]) -> dict[str, str]:
    """Rebuild the mapping for whole splits of YouTube ids: vidN is the Nth in ASCII order."""
    youtube_ids = sorted(set(filter(_YOUTUBE_ID.fullmatch, videos)))
    mapping: dict[str, str] = {}
    for numbers, checksum in _STANDARD_SPLITS.values():
        members = youtube_ids[len(mapping) :][: len(numbers)]
        if zlib.crc32(" ".join(members).encode()) == checksum:
            mapping |= {video: f"vid{n}" for video, n in zip(members, numbers, strict=True)}
    return mapping


def _with_ids(corpus: Annotations, ids: str | None, featured: set[str]) -> Annotations:
    if ids is None and featured:
        return corpus.named_like(featured)
    wants_vid = ids == "vid"
    wrong = [video for video in corpus.captions if bool(_VID.fullmatch(video)) != wants_vid]
    if wrong and not corpus.aliases:
        remedy = f"put {' or '.join(_MAPPINGS)} beside the captions"
        if ids:
            raise InputError(f"cannot turn {listed(wrong, limit=3)} into {ids} ids; {remedy}")
        logger.warning("Videos are named vidN; for the original files' names, %s", remedy)
    return corpus.named_like(corpus.aliases[video] for video in wrong if video in corpus.aliases)


def _read_list(path: Path) -> list[str]:
    if path.suffix != ".pkl":
        return read_video_ids(path)
    captions = read_pickle(path)  # as "vid12_3", the fourth caption of vid12
    if not isinstance(captions, list) or not all(isinstance(name, str) for name in captions):
        raise InputError(f"{path} is not a list of captions' names, such as 'vid12_3'")
    return [name.rpartition("_")[0] for name in captions]


def _lists(places: Sequence[Path]) -> Splits:
    files = {split: _find(places, names) for split, names in _LISTS.items()}
    absent = [split for split, found in files.items() if not found]
    if 0 < len(absent) < len(SPLITS):
        raise InputError(f"{listed(places)} has no {' or '.join(_LISTS[absent[0]])}")
    return {split: _read_list(found[0]) for split, found in files.items() if found}


def _listed_videos(places: Sequence[Path]) -> set[str]:
    text_lists = [_find(places, [f"{split}_list.txt"]) for split in SPLITS]
    return {video for found in text_lists for file in found for video in read_video_ids(file)}


def _listed_splits(
    corpus: Annotations, others: Mapping[str, str], places: Sequence[Path]
) -> Splits:
    # Videos that lack captions are named like those that have them.
    uses_vid = bool(_VID.fullmatch(next(iter(corpus.captions))))
    splits: Splits = {}
    for split, videos in _lists(places).items():
        members = {
            video
            if video in corpus.captions or bool(_VID.fullmatch(video)) == uses_vid
            else others.get(video, video)
            for video in videos
        }
        if shared := sorted(members.intersection(v for vs in splits.values() for v in vs)):
            raise InputError(f"the lists in {listed(places)} put {listed(shared)} in two splits")
        splits[split] = _in_order(members, corpus)
    return splits


def _unlisted_splits(corpus: Annotations) -> Splits:
    """Split by the caption files' names, or else by the videos' numbers."""
    splits: Splits = {split: [] for split in SPLITS}
    for video in _in_order(corpus.captions, corpus):
        labels, number = corpus.split_labels.get(video, set()), _number(video, corpus)
        by_number = [split for split, (numbers, _) in _STANDARD_SPLITS.items() if number in numbers]
        if found := sorted(labels.intersection(SPLITS)) or by_number:
            splits[found[0]].append(video)
    if not any(splits.values()):
        raise InputError(
            "cannot tell MSVD's split: put train_list.txt, val_list.txt and test_list.txt, or "
            f"{_MAPPINGS[1]}, beside the captions, or use `clip4cap prepare table`"
        )
    return splits


def _number(video: str, corpus: Annotations) -> int:
    match = _VID.fullmatch(video) or _VID.fullmatch(corpus.aliases.get(video, ""))
    return int(match[1]) if match else 0


def _in_order(videos: Iterable[str], corpus: Annotations) -> list[str]:
    return sorted(videos, key=lambda video: (_number(video, corpus), video))
