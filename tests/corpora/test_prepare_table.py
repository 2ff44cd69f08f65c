import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO

from onmt_clip4cap.corpora.annotations import read_references
from onmt_clip4cap.corpora.lists import read_video_ids
from onmt_clip4cap.corpora.table import RandomSplit

LABELLED = (
    "video,caption,split\n"
    'b.mp4,"A dog,\nrunning.",Train\n'
    "a.avi.mp4,Un café!,validation\n"
    "b.mp4,null,\n"
    "007,一只狗,test\n"
)
TWENTY = "video,caption\n" + "".join(f"v{n % 20},caption {n}\n" for n in range(40))


def test_the_prepared_files(prepare, save, tmp_path, capsys):
    files = prepare("table", save("a.csv", LABELLED))
    references = {
        name: read_references(tmp_path / "out" / name) for name in files if name.endswith(".json")
    }
    assert references == {
        "train.refs.json": {"b": ["A dog, running.", "null"]},
        "val.refs.json": {"a.avi": ["Un café!"]},
        "test.refs.json": {"007": ["一只狗"]},
    }
    assert {name: lines for name, lines in files.items() if name not in references} == {
        "train.src": ["b.npy", "b.npy"],
        "train.tgt": ["a dog running", "null"],
        "val.src": ["a.avi.npy"],
        "val.tgt": ["un café"],
        "val.videos": ["a.avi.npy"],
        "test.videos": ["007.npy"],
    }
    assert read_video_ids(tmp_path / "out/val.videos") == ["a.avi"]
    assert "train: 1 videos, 2 captions" in capsys.readouterr().out


def test_pycocotools_reads_the_references(prepare, save, tmp_path):
    prepare("table", save("a.csv", LABELLED))
    coco = COCO(tmp_path / "out/test.refs.json")
    results = coco.loadRes([{"image_id": "007", "caption": "a dog"}])
    assert results.getImgIds() == ["007"]
    assert coco.imgToAnns["007"][0]["caption"] == "一只狗"


def test_captions_can_be_trained_on_as_written(prepare, save):
    assert prepare("table", save("a.csv", LABELLED), "--no-clean")["val.tgt"] == ["Un café!"]


def test_columns_can_be_named(prepare, save):
    table = save("a.csv", "My table\nmovie;en;de;caption;fold\nv1;dog;Hund;no;dev\n")
    options = "--video-column movie --caption-column de --caption-column EN --split-column fold"
    assert prepare("table", table, *options.split())["val.tgt"] == ["hund", "dog"]


def test_the_seed_decides_the_split(prepare, save):
    table = save("a.csv", TWENTY)
    first = prepare("table", table)
    assert (len(first["train.src"]), len(first["val.videos"]), len(first["test.videos"])) == (
        32,
        2,
        2,
    )
    assert prepare("table", table, "--seed", 1)["test.videos"] != first["test.videos"]
    assert prepare("table", table) == first


@given(st.sets(st.text(min_size=1), min_size=3), st.integers(), st.randoms(use_true_random=False))
def test_a_random_split_is_a_partition_whatever_the_order(videos, seed, random):
    splits = RandomSplit(seed=seed).of(sorted(videos))
    assert all(splits.values())
    assert sorted(video for members in splits.values() for video in members) == sorted(videos)
    assert RandomSplit(seed=seed).of(random.sample(sorted(videos), len(videos))) == splits


def test_a_rerun_leaves_no_stale_file_and_keeps_other_files(prepare, save, feature_folder):
    table = save("a.csv", TWENTY)
    save("out/notes.txt", "mine\n")
    prepare("table", table, "--features", feature_folder(["v1", "v2", "v3"]), "--skip-missing")
    files = prepare("table", table, "--val-fraction", 0, "--test-fraction", 0)
    assert set(files) == {"notes.txt", "train.src", "train.tgt", "train.refs.json"}


def test_videos_without_features_need_an_option(prepare, save, feature_folder, tmp_path, caplog):
    table = save("a.json", dict.fromkeys("abcde", "a dog"))
    arguments = ("table", table, "--features", feature_folder("ace"))
    with pytest.raises(SystemExit, match="2 of 5 videos have no features.*b, d.*--skip-missing"):
        prepare(*arguments)
    assert not (tmp_path / "out").exists()
    files = prepare(*arguments, "--skip-missing")
    assert "2 of 5" in caplog.text
    assert files["skipped.videos"] == ["b.npy", "d.npy"]
    kept = files["train.src"] + files["val.videos"] + files["test.videos"]
    assert sorted(kept) == ["a.npy", "c.npy", "e.npy"]


def test_resplit_ignores_the_split_column(prepare, save):
    table = save("a.csv", "video,caption,split\nv1,a,1\nv2,b,2\nv3,c,3\n")
    assert len(prepare("table", table, "--resplit")["train.src"]) == 1


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (LABELLED + "b.mp4,a cat,test\n", "", "'Train' and 'test' for b"),
        (LABELLED + "c,a cat,holdout\n", "", "'holdout' for c"),
        (LABELLED + "c,a cat,\n", "", "nothing for c"),
        (LABELLED, "--split-column fold", "no column 'fold'"),
        (LABELLED, "--caption-column caption --caption-column de", "no column 'de'"),
        (LABELLED, "--features / --skip-missing", "3 of 3 videos have no features"),
        (LABELLED, "--features /no/such/folder", "No such file"),
        (LABELLED, "--val-fraction 0.5 --test-fraction 0.5", "less than 1"),
        (LABELLED, "--val-fraction nan", "0 or more"),
        ("v1,a dog\nv2,a cat\n", "", "2 videos are too few"),
        ('{"a": "x", "b": "y", "c": "\\ud83d", "d": "\\ud83d"}', "--test-fraction 0", "half of a"),
    ],
)
def test_a_refusal_leaves_the_folder_as_it_was(prepare, save, tmp_path, text, options, message):
    prepare("table", save("good.csv", TWENTY))
    before = {file: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    with pytest.raises(SystemExit, match=message):
        prepare("table", save("a.csv", text), *options.split())
    assert {file: file.read_bytes() for file in (tmp_path / "out").iterdir()} == before


def test_a_file_given_twice_is_refused(prepare, save):
    with pytest.raises(SystemExit, match="repeats 20 videos"):
        prepare("table", *[save("a.csv", TWENTY)] * 2)


def test_an_input_is_never_overwritten(prepare, save, tmp_path):
    prepare("table", save("a.csv", TWENTY))
    with pytest.raises(SystemExit, match="train.refs.json is one of the inputs"):
        prepare("table", tmp_path / "out/train.refs.json")


@pytest.mark.parametrize("name", ["train.src", "skipped.videos"])
def test_a_checkpoint_is_neither_overwritten_nor_removed(prepare, save, name):
    checkpoint = save(f"out/{name}", b"PK\x03\x04")
    with pytest.raises(SystemExit, match=f"{name} holds a checkpoint"):
        prepare("table", save("a.csv", TWENTY))
    assert checkpoint.read_bytes() == b"PK\x03\x04"
