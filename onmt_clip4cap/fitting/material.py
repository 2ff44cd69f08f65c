"""From a folder of videos and a table to features, and to lists of the videos that can be used."""

import hashlib
import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onmt_clip4cap.corpora.columns import Columns
from onmt_clip4cap.corpora.prepared import Output, Prepared, Splits, write_prepared
from onmt_clip4cap.corpora.readers.formats import read_file
from onmt_clip4cap.corpora.table import RandomSplit, own_splits
from onmt_clip4cap.corpora.tables import Annotations
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.extractors.extraction import fill_folder
from onmt_clip4cap.extractors.video.files import find_videos
from onmt_clip4cap.features import read_features, record_manifest
from onmt_clip4cap.fitting.start import Start
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.training.leaks import video_digests

logger = logging.getLogger(__name__)

FEWEST_VIDEOS, FEWEST_TO_HOLD_OUT = 4, 10
SHARE_HELD_OUT, MOST_HELD_OUT = 0.1, 1000  # for validation, and as many again for testing


@dataclass(frozen=True)
class Captioned:
    """The user's table, and the files of those of its videos that exist."""

    table: Path
    corpus: Annotations
    files: dict[str, Path]

    @classmethod
    def read(cls, videos: PathLike, table: PathLike, columns: Columns | None) -> "Captioned":
        found = find_videos([videos])
        corpus = read_file(table, columns).named_like(found)
        files = {video: found[video] for video in corpus.captions if video in found}
        if not files:
            raise InputError(
                f"{videos} holds none of the videos of {table} ({listed(corpus.captions, 3)}); "
                f"it has {listed(found, 3)}"
            )
        if missing := [video for video in corpus.captions if video not in found]:
            logger.warning("Left out, since %s lacks them: %s", videos, listed(missing))
        _check_enough(files, table)
        return cls(Path(table), corpus, files)

    @property
    def captions(self) -> list[str]:
        return [caption for video in self.files for caption in self.corpus.captions[video]]


@dataclass(frozen=True)
class Material:
    """What a run trains on and is judged by."""

    features: Path
    lists: Path
    captions: Prepared  # as the user wrote them
    files: Mapping[str, Path]
    left_out: list[str]

    def read(self, videos: Iterable[str]) -> list[np.ndarray]:
        return [read_features(self.features / f"{video}.npy") for video in videos]


def gather(captioned: Captioned, start: Start, work: Path, resplit: bool) -> Material:
    """Extract what is missing, and write the lists into a folder that is named after all of it."""
    manifest, corpus = start.encoder.manifest, captioned.corpus
    features = work / f"features-{name_of(manifest.weights.digest, manifest.sampling)}"
    record_manifest(features, manifest)
    done = fill_folder(features, list(captioned.files.values()), start.encoder, overwrite=True)
    logger.info("%d videos read, and %d known from before", len(done.written), len(done.up_to_date))
    files = {video: path for video, path in captioned.files.items() if video not in done.failed}
    _check_enough(files, captioned.table)

    videos = sorted(files)
    found = video_digests(read_features(features / f"{video}.npy") for video in videos)
    digests = dict(zip(videos, found.tolist(), strict=True))
    stated = None if resplit else own_splits(videos, corpus, str(captioned.table))
    splits = _without_leaks(_completed(stated or {"train": videos}), digests, start)
    if not splits["train"]:
        raise InputError(f"{captioned.table} marks no usable video for training; pass --resplit")
    left_out = [video for video in corpus.captions if video not in files]
    lists = (
        work / f"data-{name_of(splits, digests, [corpus.captions[x] for x in videos], left_out)}"
    )
    prepared = write_prepared(corpus, splits, left_out, Output(lists), [captioned.table])
    return Material(features, lists, prepared, files, left_out)


def _completed(splits: Splits) -> Splits:
    """Draw any missing validation and test videos from the training ones, if those are enough."""
    train, kept = splits["train"], {name: videos for name, videos in splits.items() if videos}
    if len(train) < FEWEST_TO_HOLD_OUT:
        return {"train": train} | kept
    share = min(SHARE_HELD_OUT, MOST_HELD_OUT / len(train))
    drawn = RandomSplit(share * ("val" not in kept), share * ("test" not in kept)).of(train)
    return kept | {name: videos for name, videos in drawn.items() if videos}


def _without_leaks(splits: Splits, digests: Mapping[str, int], start: Start) -> Splits:
    """Train on the held-out videos that are copies of others, or that the start has learnt from."""
    seen = {digests[video] for video in splits["train"]}
    seen.update(start.model.provenance.trained_videos.tolist() if start.model else [])
    tuned_on = set(start.encoder.manifest.weights.tuning_videos)
    held_out = [video for name in splits.keys() - {"train"} for video in splits[name]]
    leaks = {video for video in held_out if digests[video] in seen or video in tuned_on}
    if leaks:
        logger.warning(
            "Not held out, since the model sees them in training: %s", listed(sorted(leaks))
        )
    kept = {name: [x for x in videos if x not in leaks] for name, videos in splits.items()}
    return kept | {"train": sorted({*splits["train"], *leaks})}


def _check_enough(videos: Collection[str], table: PathLike) -> None:
    if len(videos) < FEWEST_VIDEOS:
        raise InputError(
            f"{table} has captions for {len(videos)} usable videos; training needs {FEWEST_VIDEOS}"
        )


def name_of(*content: object) -> str:
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:8]
