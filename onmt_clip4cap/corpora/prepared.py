"""The prepared data folder: the lists that OpenNMT-py reads, and references for scoring."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from onmt_clip4cap.corpora.cleaning import clean
from onmt_clip4cap.corpora.ids import is_file_name
from onmt_clip4cap.corpora.tables import Annotations
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.outputs import check_output
from onmt_clip4cap.storage.text import composed
from onmt_clip4cap.storage.writing import replace_files

logger = logging.getLogger(__name__)

Splits: TypeAlias = dict[str, list[str]]  # "train", "val" and "test" to video ids
Prepared: TypeAlias = dict[str, dict[str, list[str]]]  # split to video id to captions

SPLITS = ("train", "val", "test")
SKIPPED_NAME = "skipped.videos"
_SUFFIXES = {
    "train": ("src", "tgt", "refs.json"),
    "val": ("src", "tgt", "videos", "refs.json"),
    "test": ("videos", "refs.json"),
}


@dataclass(frozen=True)
class Output:
    """Where and how prepared data is written."""

    folder: PathLike
    features: PathLike | None = None  # if given, every video must have its .npy here
    skip_missing: bool = False  # leave out videos without features or captions, instead of failing
    clean: bool = True  # lower case and no punctuation in the .tgt files

    def featured_videos(self) -> set[str]:
        """List the videos that have features; none if no feature folder is given."""
        files = Path(self.features).iterdir() if self.features is not None else ()
        return {composed(file.stem) for file in files if file.suffix == ".npy" and file.is_file()}

    def usable(self, videos: Sequence[str], corpus: Annotations) -> list[str]:
        """Keep the videos that have captions and features, if leaving out the rest is allowed."""
        kept = self._keep(videos, corpus.captions.keys(), "captions")
        if self.features is None:
            return kept
        return self._keep(kept, self.featured_videos(), f"features in {self.features}")

    def _keep(self, videos: Sequence[str], present: Iterable[str], what: str) -> list[str]:
        present = set(present)
        missing = [video for video in videos if video not in present]
        complaint = f"{len(missing)} of {len(videos)} videos have no {what}: {listed(missing)}"
        if len(missing) == len(videos):
            raise InputError(f"{complaint}; found {listed(sorted(present), limit=3) or 'none'}")
        if missing and not self.skip_missing:
            raise InputError(f"{complaint}; add them, or pass --skip-missing to leave them out")
        if missing:
            logger.warning("%s; they are left out, and listed in %s", complaint, SKIPPED_NAME)
        return [video for video in videos if video in present]


def usable_splits(splits: Splits, corpus: Annotations, output: Output) -> tuple[Splits, list[str]]:
    """Give fixed splits without the videos that cannot be used, and those videos."""
    videos = [video for members in splits.values() for video in members]
    kept = set(output.usable(videos, corpus))
    usable = {split: [v for v in members if v in kept] for split, members in splits.items()}
    return usable, [video for video in videos if video not in kept]


def write_prepared(
    corpus: Annotations,
    splits: Splits,
    skipped: Sequence[str],
    output: Output,
    sources: Sequence[PathLike],
) -> Prepared:
    """Replace the folder's prepared files, and return what each split holds."""
    prepared = {
        split: {video: corpus.captions[video] for video in splits[split]}
        for split in SPLITS
        if splits.get(split)
    }
    texts = {
        f"{split}.{suffix}": _render(suffix, captions, corpus.aliases, output.clean)
        for split, captions in prepared.items()
        for suffix in _SUFFIXES[split]
    }
    if skipped:
        texts[SKIPPED_NAME] = _feature_list(skipped)
    _replace(Path(output.folder), texts, sources)
    if "train" not in prepared:
        logger.warning(
            "No video is in the training split; `clip4cap prepare table --resplit` draws a new one"
        )
    return prepared


def _replace(folder: Path, texts: Mapping[str, str], sources: Sequence[PathLike]) -> None:
    from filelock import FileLock

    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; the output is a folder")
    names = [SKIPPED_NAME, *(f"{split}.{end}" for split in SPLITS for end in _SUFFIXES[split])]
    for name in names:
        check_output(folder / name, sources, ["text", "json"])
    outdated = [folder / name for name in names if name not in texts]
    try:
        with FileLock(folder / ".prepare.lock"):
            replace_files({folder / name: text for name, text in texts.items()}, outdated)
    except UnicodeEncodeError as error:
        context = error.object[max(error.start - 30, 0) : error.end]
        raise InputError(f"the annotations hold half of a character in {context!r}") from error


def _render(
    suffix: str, captions: Mapping[str, list[str]], aliases: Mapping[str, str], cleaned: bool
) -> str:
    match suffix:
        case "videos":
            return _feature_list(captions)
        case "src":
            return _feature_list(video for video, _ in _pairs(captions))
        case "tgt":
            return "".join(f"{clean(text) if cleaned else text}\n" for _, text in _pairs(captions))
    return _coco_references(captions, aliases)


def _pairs(captions: Mapping[str, list[str]]) -> Iterator[tuple[str, str]]:
    return ((video, caption) for video, texts in captions.items() for caption in texts)


def _feature_list(videos: Iterable[str]) -> str:
    return "".join(f"{video}.npy\n" for video in videos)


def _coco_references(captions: Mapping[str, list[str]], aliases: Mapping[str, str]) -> str:
    images = [{"id": video} for video in captions]
    for image in images:
        if is_file_name(image["id"]):  # or the id "a.avi" would be read back as the video "a"
            image["file_name"] = f"{image['id']}.npy"
        elif image["id"] in aliases:
            image["alias"] = aliases[image["id"]]
    annotations = [
        {"id": number, "image_id": video, "caption": caption}
        for number, (video, caption) in enumerate(_pairs(captions), 1)
    ]
    # Versions of pycocotools need "info", "licenses" or "type", and open files in any encoding.
    content = {"info": {}, "licenses": [], "type": "captions"}
    return json.dumps({**content, "images": images, "annotations": annotations}) + "\n"
