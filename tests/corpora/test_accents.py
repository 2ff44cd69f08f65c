"""Decomposed accents (NFD), as macOS stores them, mean the same as composed ones everywhere."""

import unicodedata

import pytest

from onmt_clip4cap.corpora.annotations import read_references
from onmt_clip4cap.corpora.hypotheses import read_hypotheses
from onmt_clip4cap.corpora.ids import id_of_file
from onmt_clip4cap.corpora.lists import locate_features, read_video_ids
from onmt_clip4cap.metrics.scoring import Scorer
from onmt_clip4cap.storage.text import read_lines, read_names

VIDEO, CAPTION = "café", "un garçon préfère le thé"
NFD_VIDEO, NFD_CAPTION = (unicodedata.normalize("NFD", text) for text in (VIDEO, CAPTION))
FILES = {
    "table.csv": f"video,caption\n{NFD_VIDEO},{NFD_CAPTION}\n",
    "escapes.json": [{"image_id": NFD_VIDEO, "caption": NFD_CAPTION}],
    "keys.json": {NFD_VIDEO: NFD_CAPTION},
    "coco.json": {
        "images": [{"id": 1, "file_name": f"{NFD_VIDEO}.mp4"}],
        "annotations": [{"image_id": 1, "caption": NFD_CAPTION}],
    },
    "words.pkl": {NFD_VIDEO: [NFD_CAPTION.split()]},
}


@pytest.mark.parametrize("name", FILES)
def test_references(save, name):
    assert read_references(save(name, FILES[name])) == {VIDEO: [CAPTION]}


@pytest.mark.parametrize("name", ["table.csv", "escapes.json", "keys.json"])
def test_hypotheses(save, name):
    assert read_hypotheses(save(name, FILES[name])) == {VIDEO: CAPTION}


def test_lists_of_videos_and_of_captions(save):
    videos = read_video_ids(save("a.videos", f"{NFD_VIDEO}.npy\n"))
    captions = save("a.txt", f"{NFD_CAPTION}\n")
    assert read_hypotheses(captions, videos) == {VIDEO: CAPTION}
    assert read_lines(captions) == [CAPTION]


def test_one_file_spelled_in_both_ways_is_one_video(save):
    table = save("a.csv", f"video,caption\n{VIDEO}.mp4,a\n{NFD_VIDEO}.mp4,b\n")
    assert read_references(table) == {VIDEO: ["a", "b"]}


def test_a_scorer_that_is_given_strings():
    scores = Scorer({"v": [NFD_CAPTION]}, ["bleu"]).score({"v": CAPTION})
    assert scores.overall["Bleu_4"] == pytest.approx(1)


@pytest.mark.parametrize(("listed", "stored"), [(VIDEO, NFD_VIDEO), (NFD_VIDEO, VIDEO)])
def test_features_are_found_under_either_name(prepare, save, feature_folder, listed, stored):
    features = feature_folder([stored])
    table = save("a.csv", f"video,caption,split\n{listed}.mp4,a,train\n")
    assert prepare("table", table, "--features", features)["train.src"] == [f"{VIDEO}.npy"]
    paths = locate_features([listed, f"{listed}.npy"], features, "a.src")
    assert [path.samefile(features / f"{stored}.npy") for path in paths] == [True, True]
    assert id_of_file(paths[0]) == VIDEO


def test_a_source_list_can_name_a_decomposed_folder(save):
    path = save(f"{NFD_VIDEO}/a.npy", b"")
    assert locate_features(read_names(save("a.src", f"{path}\n")), "", "a.src") == [path]
