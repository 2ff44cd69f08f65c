"""Generated videos, laid out as the public data sets are."""

import json
import os
import pickle
import runpy
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SPLITS = ["train"] * 12 + ["val"] * 3 + ["test"] * 5


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Each video's path, split and captions."""
    folder = tmp_path_factory.mktemp("shapes")
    captions = runpy.run_path(ROOT / "recipes/shapes.py")["make_videos"](folder, len(SPLITS))
    pairs = zip(captions.items(), SPLITS, strict=True)
    return [(folder / f"{video}.mp4", split, texts) for (video, texts), split in pairs]


@pytest.fixture
def downloads(shapes, tmp_path, monkeypatch):
    """Work in a folder that holds what the walkthrough tells users to bring."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLIP4CAP_VENV", sys.prefix)
    monkeypatch.setenv("PATH", os.pathsep.join([str(ROOT / "recipes"), os.environ["PATH"]]))
    for folder in [
        "videos",
        "new_videos",
        "YouTubeClips",
        "youtube2text_iccv15",
        "MSRVTT_Videos",
        "msrvtt_data",
    ]:
        Path(folder).mkdir()
    write_own(shapes)
    write_msvd(shapes)
    write_msrvtt(shapes)
    return tmp_path


def write_table(path, header, rows):
    Path(path).write_text("".join(f"{','.join(row)}\n" for row in [header, *rows]))


def write_own(shapes):
    for path, _, _ in shapes:
        shutil.copy(path, "videos")
    rows = [(path.name, text) for path, _, texts in shapes for text in texts]
    write_table("captions.csv", ("video", "caption"), rows)
    new = {f"new {i}.mp4": shape for i, shape in enumerate(shapes[-3:])}
    for name, (path, _, _) in new.items():
        shutil.copy(path, f"new_videos/{name}")
    write_table("new.csv", ("video", "caption"), [(name, x[2][0]) for name, x in new.items()])


def write_msvd(shapes):
    files = {"CAP": {}, "dict_youtube_mapping": {}, "train": [], "valid": [], "test": []}
    for i, (path, split, texts) in enumerate(shapes, start=1):
        shutil.copy(path, f"YouTubeClips/-clip_{i:05}_5_15.avi")
        files["dict_youtube_mapping"][f"-clip_{i:05}_5_15"] = f"vid{i}"
        files["CAP"][f"vid{i}"] = [{"caption": text, "tokenized": text.lower()} for text in texts]
        files[split.replace("val", "valid")] += [f"vid{i}_{j}" for j in range(len(texts))]
    for name, content in files.items():
        Path(f"youtube2text_iccv15/{name}.pkl").write_bytes(pickle.dumps(content, protocol=2))


def write_msrvtt(shapes):
    for path, _, _ in shapes:
        shutil.copy(path, "MSRVTT_Videos")
    videos = [
        {"video_id": x.stem, "split": split.replace("val", "validate")} for x, split, _ in shapes
    ]
    sentences = [{"video_id": x.stem, "caption": text} for x, _, texts in shapes for text in texts]
    Path("msrvtt_data/MSRVTT_data.json").write_text(
        json.dumps({"videos": videos, "sentences": sentences})
    )
    held_out = [(path.stem, texts[0]) for path, _, texts in shapes[-3:]]
    write_table("msrvtt_data/MSRVTT_JSFUSION_test.csv", ("video_id", "sentence"), held_out)
