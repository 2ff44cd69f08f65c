import zlib

import pytest

from onmt_clip4cap.corpora import msvd
from onmt_clip4cap.corpora.annotations import read_references
from onmt_clip4cap.corpora.hypotheses import read_hypotheses

VIDEOS = [
    ("train", "-4wsuPCjDBc_5_15", "vid1", "A dog."),
    ("val", "b_BuSVZwq6M_1_9", "vid1201", "A cat."),
    ("test", "f-24IxG9ijw_25_40", "vid1301", "A man."),
]
MAPPING = {youtube_id: vid for _, youtube_id, vid, _ in VIDEOS}
MAPPING_TEXT = {"youtube_mapping.txt": "".join(f"{a} {b}\r\n" for a, b in MAPPING.items())}
PICKLED_LISTS = {
    "dict_youtube_mapping.pkl": MAPPING,
    **{f"{split.replace('val', 'valid')}.pkl": [f"{vid}_0"] for split, _, vid, _ in VIDEOS},
}
LISTS = {f"{split}_list.txt": youtube_id for split, youtube_id, _, _ in VIDEOS}
SENTENCES = {f"sents_{split}_lc_nopunc.txt": f"{vid}\t{text}\n" for split, _, vid, text in VIDEOS}
CSV_HEADER = ",VideoID,Start,End,WorkerID,Source,AnnotationTime,Language,Description\n"


def csv_rows(youtube_id, text):
    segment = ",".join(youtube_id.rsplit("_", 2))
    return f"0,{segment},7,clean,9,English,{text}\n1,{segment},7,clean,9,German,Ein Tier\n"


LAYOUTS = {
    "tutorial": {
        f"youtube2text_iccv15/{name}": content
        for name, content in {
            "CAP.pkl": {vid: [{"caption": text, "tokenized": "x"}] for _, _, vid, text in VIDEOS},
            **PICKLED_LISTS,
        }.items()
    },
    "youtube2text": {
        "dict_movieID_caption.pkl": {youtube_id: [text] for _, youtube_id, _, text in VIDEOS},
        **PICKLED_LISTS,
    },
    "clip4clip": {
        "raw-captions.pkl": {youtube_id: [text.split()] for _, youtube_id, _, text in VIDEOS},
        **LISTS,
    },
    "clip4caption": {
        "raw-captions_mapped.pkl": {vid: [text.split()] for _, _, vid, text in VIDEOS},
        **{f"{split}_list_mapping.txt": vid for split, _, vid, _ in VIDEOS},
        **MAPPING_TEXT,
    },
    "s2vt": {**SENTENCES, **MAPPING_TEXT},
    "csv": {f"{split}.csv": CSV_HEADER + csv_rows(name, text) for split, name, _, text in VIDEOS},
    "descriptions": {
        "AllVideoDescriptions.txt": "".join(f"{name} {text}\n" for _, name, _, text in VIDEOS),
        **MAPPING_TEXT,
    },
}


@pytest.fixture
def folder(save, tmp_path):
    def folder(files, name="msvd"):
        for file, content in files.items():
            save(f"{name}/{file}", content)
        return tmp_path / name

    return folder


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_names_videos_as_the_original_files(prepare, folder, layout):
    files = prepare("msvd", folder(LAYOUTS[layout]))
    assert files["train.src"] + files["val.src"] + files["test.videos"] == [
        f"{youtube_id}.npy" for youtube_id in MAPPING
    ]
    assert files["train.tgt"] + files["val.tgt"] == ["a dog", "a cat"]


@pytest.mark.parametrize("layout", ["tutorial", "youtube2text"])
@pytest.mark.parametrize("names", [list(MAPPING), list(MAPPING.values())])
def test_videos_are_named_as_their_features(prepare, folder, feature_folder, layout, names):
    features = feature_folder(names[::2])
    files = prepare("msvd", folder(LAYOUTS[layout]), "--features", features, "--skip-missing")
    assert files["train.src"] + files["test.videos"] == [f"{name}.npy" for name in names[::2]]
    assert "val.src" not in files


def test_ids_can_be_chosen(prepare, folder):
    files = prepare("msvd", folder(LAYOUTS["youtube2text"]), "--ids", "vid")
    assert files["test.videos"] == ["vid1301.npy"]


@pytest.mark.parametrize("asked", ["vid1301", "f-24IxG9ijw_25_40"])
def test_references_answer_to_both_ids(prepare, folder, tmp_path, asked):
    source = folder(LAYOUTS["s2vt"])
    prepare("msvd", source)
    for path in (source, source / "sents_test_lc_nopunc.txt", tmp_path / "out/test.refs.json"):
        assert read_references(path, [asked])[asked] == ["A man."]


def test_only_whole_standard_splits_are_numbered_without_a_mapping(monkeypatch):
    first, second, third = MAPPING
    splits = {"test": (range(1301, 1303), zlib.crc32(f"{second} {third}".encode()))}
    monkeypatch.setattr(msvd, "_STANDARD_SPLITS", splits)
    assert msvd.other_ids([third, second], [])["vid1302"] == third
    assert msvd.other_ids([first, second], []) == {}


def test_lists_and_captions_can_lie_apart(prepare, folder):
    lists = folder(LISTS, "lists")
    with pytest.raises(SystemExit, match="no MSVD captions"):
        prepare("msvd", lists)
    rows = "".join(csv_rows(name, text) for _, name, _, text in VIDEOS[1:])
    captions = folder({"video_corpus.csv": CSV_HEADER + rows})
    with pytest.raises(SystemExit, match="1 of 3 videos have no captions: -4wsuPCjDBc_5_15"):
        prepare("msvd", lists, captions)
    assert prepare("msvd", lists, captions, "--skip-missing")["val.tgt"] == ["a cat"]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (SENTENCES, "--ids youtube", "cannot turn.*youtube_mapping.txt"),
        ({**SENTENCES, "youtube_mapping.txt": "a vid1\nb vid1\n"}, "", "a vidN of its own"),
        ({**SENTENCES, "train_list.txt": "vid1"}, "", "has no valid.pkl or val_list.txt"),
        ({**LAYOUTS["youtube2text"], "test.pkl": ["vid1_0"]}, "", "in two splits"),
        ({**LAYOUTS["youtube2text"], "test.pkl": {"a": 1}}, "", "not a list of captions"),
        ({"raw-captions.pkl": {"a": ["b"]}}, "", "cannot tell MSVD's split"),
    ],
)
def test_an_inconsistent_folder_is_refused(prepare, folder, files, options, message):
    with pytest.raises(SystemExit, match=message):
        prepare("msvd", folder(files), *options.split())


@pytest.mark.parametrize(
    ("layout", "n_train_captions"),
    [
        ("youtube2text-pkl", 48780),
        ("clip4caption-pkl", 48774),
        ("s2vt-sents", 48774),
        ("corpus-csv", 0),
    ],
)
def test_published_layouts_give_the_published_split(prepare, shared, layout, n_train_captions):
    files = prepare("msvd", shared / "data/msvd" / layout)
    assert len(files.get("train.tgt", [])) == n_train_captions
    for split in ("val", "test"):
        published = (shared / f"data/msvd/clip4clip-lists/{split}_list.txt").read_text().split()
        assert files[f"{split}.videos"] == [f"{video}.npy" for video in published]


def test_published_predictions_find_references_named_by_youtube_id(shared):
    hypotheses = read_hypotheses(shared / "data/predictions/msvd/knight.json")
    unmapped = read_references(shared / "data/msvd/corpus-csv/test.csv", hypotheses)
    mapped = read_references(shared / "data/msvd/youtube2text-pkl", hypotheses)
    assert {video: texts[0] for video, texts in unmapped.items()} == {
        video: mapped[video][0] for video in hypotheses
    }
