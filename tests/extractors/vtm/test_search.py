import json
from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch
from torch.nn.functional import normalize

from onmt_clip4cap import VideoIndex
from onmt_clip4cap.cli.main import main
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.backbones.loading import load_backbone
from onmt_clip4cap.extractors.backbones.tuned import describe_tuned
from onmt_clip4cap.extractors.extraction import extract

QUERY = "a dog on a beach"


@pytest.fixture
def videos(tmp_path, monkeypatch, write_noise):
    monkeypatch.chdir(tmp_path)
    return [write_noise(tmp_path / f"{n}.mp4", seconds=n, seed=n) for n in range(1, 5)]


@torch.no_grad()
def ranked_by_open_clip(backbone):
    text = backbone.model.encode_text(open_clip.get_tokenizer(backbone.name)([QUERY]))[0]
    scores = {}
    for file in Path("features").glob("*.npy"):
        frames = normalize(torch.from_numpy(np.load(file)[:, 0]))
        scores[file.stem] = torch.cosine_similarity(frames.mean(dim=0), text, dim=0).item()
    ranked = sorted(scores, key=scores.get, reverse=True)
    return [{"video": x, "score": pytest.approx(scores[x], abs=1e-5)} for x in ranked]


def test_videos_are_ranked_by_their_mean_frames_cosine(videos, tiny_clip, capsys):
    extract(videos, "features", tiny_clip)
    wanted = ranked_by_open_clip(load_backbone(tiny_clip))
    main(["search", QUERY, "features", "--json", "--backbone", tiny_clip])
    assert json.loads(capsys.readouterr().out) == wanted
    main(["search", QUERY, "features", "--top", "2", "--backbone", tiny_clip])
    listed = [line.split("\t")[0] for line in capsys.readouterr().out.splitlines()]
    assert listed == [match["video"] for match in wanted[:2]]


def test_a_folder_of_tuned_features_is_searched_with_the_tuned_text_tower(videos, tiny_clip):
    backbone = load_backbone(tiny_clip)
    for weight in (backbone.model.text_projection, backbone.image_tower.proj):
        weight.data = weight.data.flip(0)
    torch.save(describe_tuned(backbone, []), "vtm.pt")
    extract(videos, "features", vtm="vtm.pt")
    matches = VideoIndex("features").search(QUERY)
    assert [match._asdict() for match in matches] == ranked_by_open_clip(backbone)


def test_what_cannot_be_searched_is_named(videos, tiny_clip, other_clip):
    extract(videos[:1], "features", tiny_clip)
    index = VideoIndex("features", tiny_clip)
    Path("foreign").mkdir()
    np.save("foreign/a.npy", np.ones((2, 7)))
    for attempt, message in [
        (lambda: index.search(" "), "query is empty"),
        (lambda: index.search(QUERY, top=0), "--top must be 1 or more"),
        (lambda: VideoIndex("absent"), "no such folder"),
        (lambda: VideoIndex("."), "make them with clip4cap extract"),
        (lambda: VideoIndex("features", other_clip), "the features came from"),
        (lambda: VideoIndex("foreign"), "name it with --backbone"),
        (lambda: VideoIndex("foreign", tiny_clip), "a.npy has 7 values a frame"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()
