import json
import pickle

import pytest

from onmt_clip4cap.cli.main import main


@pytest.fixture
def save(tmp_path):
    """Save text as it is, and anything else as the JSON or pickle that the name asks for."""

    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = pickle.dumps(content, 2) if path.suffix == ".pkl" else json.dumps(content)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def feature_folder(save, tmp_path):
    def feature_folder(videos):
        for video in videos:
            save(f"features/{video}.npy", b"")
        return tmp_path / "features"

    return feature_folder


@pytest.fixture
def prepare(tmp_path):
    """Run ``clip4cap prepare`` into ``tmp_path/out``, and give the lines of each file there."""

    def prepare(*arguments):
        main(["prepare", *map(str, arguments), "-o", str(tmp_path / "out")])
        files = (tmp_path / "out").glob("[!.]*")
        return {file.name: file.read_bytes().decode().split("\n")[:-1] for file in files}

    return prepare
