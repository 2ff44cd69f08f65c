"""A captioning task of MSR-VTT's size, with its captions and generated features."""

import json
from dataclasses import dataclass
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from zlib import crc32

import numpy as np
from timing import run

N_FRAMES, DIM = 20, 512


@dataclass(frozen=True)
class Task:
    """A folder from ``clip4cap prepare``, with ``features`` inside."""

    folder: Path

    @classmethod
    def make(cls, annotations: Path, folder: Path) -> "Task":
        """Write the task, unless it is there. A video's frames hint at its captions' words."""
        if not (folder / ".done").exists():
            run("clip4cap", "prepare", "msrvtt", annotations, "-o", folder)
            (folder / "features").mkdir(exist_ok=True)
            random = np.random.default_rng(0)
            for split in ("train", "val", "test"):
                for video, captions in cls(folder).references(split).items():
                    topic = np.mean(list(map(_word_vector, " ".join(captions).split())), axis=0)
                    frames = 8 * topic + random.standard_normal((N_FRAMES, 1, DIM), np.float32)
                    np.save(folder / "features" / f"{video}.npy", frames)
            (folder / ".done").touch()
        return cls(folder)

    def references(self, split: str) -> dict[str, list[str]]:
        return read_coco(self.folder / f"{split}.refs.json")

    def preprocess_options(self, name: str) -> list[object]:
        return [
            *("-data_type", "vec", "-src_dir", self.folder / "features", "-overwrite"),
            *("-train_src", self.folder / "train.src", "-train_tgt", self.folder / "train.tgt"),
            *("-save_data", self.folder / name, "-tgt_words_min_frequency", 4),
            *("-tgt_seq_length", 50),  # stock's default, so that both sides keep the same captions
        ]

    def train_options(self, data: str, model: str) -> list[object]:
        """Remove the model's checkpoints, with which a timed run would have nothing to do."""
        for path in self.folder.glob(f"{model}_step_*.pt"):
            path.unlink()
        return ["-data", self.folder / data, "-save_model", self.folder / model]

    def translate_options(self, model: Path, videos: Path, output: Path) -> list[object]:
        return [
            *("-data_type", "vec", "-src_dir", self.folder / "features"),
            *("-model", model, "-src", videos, "-output", output),
        ]

    def first_videos(self, split: str, n_videos: int) -> Path:
        """Write a list of this length, starting over if the split runs out."""
        path = self.folder / f"{split}.{n_videos}.videos"
        names = (self.folder / f"{split}.videos").read_text().splitlines(keepends=True)
        path.write_text("".join(islice(cycle(names), n_videos)))
        return path


def read_coco(path: Path) -> dict[str, list[str]]:
    by_video: dict[str, list[str]] = {}
    for row in json.loads(path.read_bytes())["annotations"]:
        by_video.setdefault(row["image_id"], []).append(row["caption"])
    return by_video


@cache
def _word_vector(word: str) -> np.ndarray:
    return np.random.default_rng(crc32(word.encode())).standard_normal(DIM, np.float32)
