import pytest

from onmt_clip4cap.corpora.annotations import read_references

NUMBERS = [0, 6512, 6513, 7009, 7010, 7011, 9999]


def annotations(numbers):
    return {
        "videos": [{"video_id": f"video{n}"} for n in numbers],
        "sentences": [{"video_id": f"video{n}", "caption": f"a {n}"} for n in reversed(numbers)],
    }


def numbers_in(files):
    lists = [files.get(name, []) for name in ("train.src", "val.videos", "test.videos")]
    return [[int(line[len("video") : -len(".npy")]) for line in lines] for lines in lists]


@pytest.fixture
def both(save):
    return [
        save("data/train_val_videodatainfo.json", annotations(NUMBERS[:4])),
        save("data/test_videodatainfo.json", annotations(NUMBERS[4:])),
    ]


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("6k", [[0, 6512], [6513, 7009], [7010, 7011, 9999]]),
        ("7k", [NUMBERS[:4], [], [7011]]),
        ("9k", [[*NUMBERS[:4], 7010, 9999], [], [7011]]),
        ("10k", [NUMBERS, [], []]),
    ],
)
@pytest.mark.parametrize(
    ("name", "videos"),
    [("MSRVTT_JSFUSION_test.csv", [7011]), ("MSRVTT_train.9k.csv", set(NUMBERS) - {7011})],
)
def test_splits_with_either_list_beside(prepare, save, both, split, expected, name, videos):
    path = save(f"data/{name}", "video_id\n" + "".join(f"video{n}\n" for n in videos))
    files = prepare("msrvtt", *both, "--split", split)
    assert numbers_in(files) == expected
    assert files["train.tgt"] == [f"a {n}" for n in expected[0]]
    assert prepare("msrvtt", path.parent, "--split", split) == files
    assert prepare("msrvtt", *both, path, "--split", split) == files


def test_training_on_standard_test_videos_is_flagged(prepare, save, both, caplog):
    prepare("msrvtt", *both, "--split", "9k", "--test-list", save("a.txt", "video7011"))
    assert "2 validation videos and 2 of its test videos" in caplog.text


def test_7k_without_a_list_keeps_the_standard_test_split(prepare, both, caplog):
    assert numbers_in(prepare("msrvtt", *both, "--split", "7k")) == [NUMBERS[:4], [], NUMBERS[4:]]
    assert "Without the 1k-A list" in caplog.text


def labelled(numbers, splits):
    content = annotations(numbers)
    for video, split in zip(content["videos"], splits, strict=True):
        video["split"] = split
    return content


@pytest.mark.parametrize("corpus", ["msrvtt", "table"])
def test_the_files_own_split_is_kept_and_its_contradiction_named(prepare, save, caplog, corpus):
    path = save("a.json", labelled([0, 6513, 7010], ["test", "validate", "train"]))
    assert numbers_in(prepare(corpus, path)) == [[7010], [6513], [0]]
    assert "2 videos change sides (video7010, video0), and 1 standard" in caplog.text


@pytest.mark.parametrize("corpus", ["msrvtt", "table"])
def test_a_file_that_calls_every_video_train_gets_the_standard_split(prepare, save, caplog, corpus):
    path = save("a.json", labelled(NUMBERS, ["train"] * 7))
    assert numbers_in(prepare(corpus, path)) == [NUMBERS[:2], NUMBERS[2:4], NUMBERS[4:]]
    assert "labels every video 'train', but 5 are" in caplog.text


def test_prepare_table_keeps_the_standard_split_unless_told(prepare, both, caplog):
    assert prepare("table", *both) == prepare("msrvtt", *both)
    assert "go into training" not in caplog.text
    assert list(map(len, numbers_in(prepare("table", *both, "--resplit")))) == [3, 2, 2]
    assert "go into training" in caplog.text


@pytest.mark.parametrize(("first", "split", "share"), [(7010, "test", "none"), (0, "train", "all")])
def test_prepare_table_divides_a_part_of_one_split(
    prepare, save, feature_folder, caplog, first, split, share
):
    numbers = range(first, first + 20)
    features = feature_folder(f"video{n}" for n in numbers[::2])
    path = save("a.json", labelled(numbers, [split] * 20))
    files = prepare("table", path, "--features", features, "--skip-missing")
    assert list(map(len, numbers_in(files))) == [6, 2, 2]
    assert (
        f"{share} of these videos are training videos, so they are split at random" in caplog.text
    )


def test_prepared_references_take_results_with_bare_numbers(prepare, both, tmp_path):
    prepare("msrvtt", *both)
    assert read_references(tmp_path / "out/test.refs.json", ["7010"])["7010"] == ["a 7010"]


def test_bare_numbers_are_msrvtt_videos(prepare, save):
    path = save("a.json", {"annotations": [{"image_id": 6513, "caption": "a dog"}]})
    assert prepare("msrvtt", path)["val.videos"] == ["video6513.npy"]


def test_skipping_keeps_each_video_in_its_split(prepare, both, feature_folder):
    features = feature_folder(["video0", "video7009", "video9999"])
    files = prepare("msrvtt", *both, "--features", features, "--skip-missing")
    assert numbers_in(files) == [[0], [7009], [9999]]


@pytest.mark.parametrize(
    ("options", "listed", "message"),
    [
        ("--split 9k", None, "defined by a list.*--test-list"),
        ("--test-list", "video7011", "6k split takes no list"),
        ("--split 9k --test-list", "video0", "from outside the standard test split"),
        ("--split 9k --test-list", "video7012", "no captions: video7012"),
        ("--split 9k --train-list", "video5", "without captions: video5"),
        ("--split 9k --train-list", "video0\nvideo6512\nvideo6513\nvideo7009", "not a 9k list"),
    ],
)
def test_a_wrong_list_is_refused(prepare, save, both, options, listed, message):
    with pytest.raises(SystemExit, match=message):
        prepare("msrvtt", *both, *options.split(), *([save("a.txt", listed)] if listed else []))


def test_10k_needs_both_files(prepare, both):
    with pytest.raises(SystemExit, match="needs both"):
        prepare("msrvtt", both[0], "--split", "10k")


def test_other_videos_are_pointed_to_prepare_table(prepare, save):
    with pytest.raises(SystemExit, match="prepare table"):
        prepare("msrvtt", save("a.json", {"cat": "a cat"}))


def test_the_published_9k_split(prepare, shared):
    folder = shared / "data/msrvtt"
    files = prepare("msrvtt", folder, "--split", "9k")
    published = (folder / "MSRVTT_train.9k.csv").read_text().split()[1:]
    assert set(files["train.src"]) == {f"{video}.npy" for video in published}
    assert (len(files["train.tgt"]), len(files["test.videos"])) == (180_000, 1000)


def test_the_published_standard_split_of_a_subset(prepare, shared):
    lite = shared / "data/msrvtt-lite"
    files = prepare(
        "msrvtt", shared / "data/msrvtt", "--features", lite / "features", "--skip-missing"
    )
    for name in ("val.videos", "test.videos"):
        assert files[name] == (lite / name).read_text().split()
    assert set(files["train.src"]) == set((lite / "train.videos").read_text().split())
