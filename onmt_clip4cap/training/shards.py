"""What ``onmt_preprocess`` stores: each caption, and one reference to each video's features."""

import glob
import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onmt.inputters import Dataset

from onmt_clip4cap.corpora.ids import id_of_file
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.features import read_features
from onmt_clip4cap.storage import check_format_version
from onmt_clip4cap.storage.host_pickles import allow_host_classes
from onmt_clip4cap.storage.manifests import Manifest, check_same_origin
from onmt_clip4cap.storage.torch_files import check_tensor_sizes, load_torch_file
from onmt_clip4cap.storage.writing import resolved
from onmt_clip4cap.training.leaks import video_digests

FORMAT_VERSION = 1


@dataclass
class Corpus:
    """Captions and their videos' features, in memory."""

    captions: list[str]
    video_of_caption: np.ndarray
    features: list[np.ndarray]  # each (n_frames, dim)
    video_ids: list[str]  # empty for stock shards, which do not keep them
    manifest: Manifest | None = None

    @classmethod
    def of(cls, videos: Sequence[np.ndarray], captions: Sequence[Sequence[str]]) -> "Corpus":
        """Take each video's features and captions, as far as both are given."""
        numbers = np.repeat(np.arange(len(captions)), [len(texts) for texts in captions])
        return cls(
            [x for texts in captions for x in texts], numbers, [*videos[: len(captions)]], []
        )

    def references(self) -> dict[str, list[str]]:
        return {str(number): texts for number, texts in enumerate(self.captions_by_video())}

    @cached_property
    def digests(self) -> np.ndarray:
        return video_digests(self.features)

    def captions_by_video(self) -> list[list[str]]:
        by_video: list[list[str]] = [[] for _ in self.features]
        for video, caption in zip(self.video_of_caption.tolist(), self.captions, strict=True):
            by_video[video].append(caption)
        return by_video


def shard_name(side: str, corpus_id: str | None = None) -> str:
    return f"{side}_{corpus_id}" if corpus_id else side


def shard_paths(data: str, name: str) -> list[Path]:
    """Return the ``<data>.<name>.<number>.pt`` files, in order."""
    paths = map(Path, glob.glob(f"{glob.escape(f'{data}.{name}')}.*.pt"))  # noqa: PTH207
    numbered = {path: path.stem.removeprefix(Path(f"{data}.{name}.").name) for path in paths}
    return sorted((p for p, n in numbered.items() if n.isdigit()), key=lambda p: int(numbered[p]))


def checksum(features: np.ndarray) -> int:
    return zlib.crc32(features.data)


def make_shard(
    path: Path,
    captions: Sequence[str],
    files: Sequence[Path],
    checksums: dict[Path, int],
    manifest: Manifest | None,
) -> dict[str, Any]:
    """Describe the captions of ``files``, one each, for a shard that will be saved at ``path``."""
    numbers = {file: i for i, file in enumerate(dict.fromkeys(files))}
    folders = {folder: resolved(folder) for folder in {file.parent for file in numbers}}
    home = resolved(path.parent)
    # Strings are joined because torch's safe loader is slow for each object that it reads.
    return {
        "format_version": FORMAT_VERSION,
        "home": str(home),
        "files": "\n".join(os.path.relpath(folders[x.parent] / x.name, home) for x in numbers),
        "checksums": torch.tensor([checksums[file] for file in numbers]),
        "captions": "\n".join(captions),
        "video_of_caption": torch.tensor([numbers[file] for file in files], dtype=torch.int32),
        "manifest": manifest and manifest.to_dict(),
    }


def load_fields(path: str) -> dict[str, Any]:
    """Load a ``.vocab.pt`` file."""
    allow_host_classes()
    return load_torch_file(path)


def load_corpus(data: str, name: str) -> Corpus | None:
    """Load the shards of one corpus, ours or stock OpenNMT-py's, with their features."""
    allow_host_classes()
    corpora = [_load_shard(path) for path in shard_paths(data, name)]
    return join_corpora(corpora, f"{data}.{name}") if corpora else None


def join_corpora(corpora: Sequence[Corpus], source: str) -> Corpus:
    manifest = next((corpus.manifest for corpus in corpora if corpus.manifest), None)
    for corpus in corpora:
        check_same_origin(manifest, f"one part of {source}", corpus.manifest, "another")
    firsts = np.cumsum([0] + [len(corpus.features) for corpus in corpora])
    return Corpus(
        [caption for corpus in corpora for caption in corpus.captions],
        np.concatenate([corpus.video_of_caption + firsts[i] for i, corpus in enumerate(corpora)]),
        [features for corpus in corpora for features in corpus.features],
        [name for corpus in corpora for name in corpus.video_ids],
        manifest,
    )


def _load_shard(path: Path) -> Corpus:
    shard = load_torch_file(path)
    if isinstance(shard, Dataset):
        return _from_stock_shard(shard, path)
    if isinstance(shard, dict) and "format_version" in shard:
        check_format_version(path, shard["format_version"], FORMAT_VERSION)
    if not isinstance(shard, dict) or "video_of_caption" not in shard:
        raise InputError(f"{path} is not a shard from onmt_preprocess -data_type vec")
    files = shard["files"].split("\n")
    return Corpus(
        shard["captions"].split("\n"),
        shard["video_of_caption"].numpy(),
        _read_unchanged(path, Path(shard["home"]), files, shard["checksums"].tolist()),
        [id_of_file(file) for file in files],
        shard["manifest"] and Manifest.from_dict(shard["manifest"]),
    )


def _read_unchanged(
    shard: Path, old_home: Path, files: list[str], checksums: list[int]
) -> list[np.ndarray]:
    """Read a shard's features, which either moved along with it or stayed where they were."""
    home = resolved(shard).parent
    videos, gone, changed = [], [], []
    for file, expected in zip(files, checksums, strict=True):
        places = [Path(os.path.normpath(folder / file)) for folder in (home, old_home)]
        path = next((place for place in places if place.is_file()), None)
        if path is None:
            gone.append(places[0])
            continue
        videos.append(read_features(path))
        if checksum(videos[-1]) != expected:
            changed.append(path)
    for paths, fate in [(gone, "been moved or deleted"), (changed, "changed")]:
        if paths:
            raise InputError(
                f"{len(paths)} feature files have {fate} since {shard} was made "
                f"({listed(paths, 3)}); run onmt_preprocess again with -overwrite"
            )
    return videos


def _from_stock_shard(shard: Dataset, path: Path) -> Corpus:
    """Keep one copy of the features that a stock shard repeats for every caption."""
    check_tensor_sizes((example.src for example in shard.examples), path)
    numbers: dict[bytes, int] = {}
    videos: list[np.ndarray] = []
    video_of_caption = []
    for example in shard.examples:
        features = example.src.flatten(1).float().numpy()
        video_of_caption.append(numbers.setdefault(features.tobytes(), len(numbers)))
        if len(numbers) > len(videos):
            videos.append(features)
    captions = [" ".join(example.tgt[0]) for example in shard.examples]
    return Corpus(captions, np.array(video_of_caption, dtype=np.int32), videos, [])
