import pytest
from hypothesis import given
from hypothesis import strategies as st

from onmt_clip4cap.corpora.hypotheses import read_hypotheses, write_hypotheses
from onmt_clip4cap.errors import InputError

EXPECTED = {"v1": "a dog, running", "7": "", "v3": "null"}
VIDEOS = list(EXPECTED)
RESULTS = [{"image_id": video, "caption": caption} for video, caption in EXPECTED.items()]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "a dog, running\n\nnull\n"),
        ("a.txt", "\ufeffa dog,\u2028running\r\n\r\nnull\r\n\r\n"),
        ("a.txt", "a dog,\rrunning\n\nnull"),
        ("a.txt", "v3\tnull\nv1.npy\ta dog, running\n7\t\n"),
        ("a.txt", "v1 a dog, running\n7\nv3 null\n"),
        ("a.csv", 'video,caption\nv1.mp4,"a dog, running"\n7,\nv3,null\n'),
        ("a.json", RESULTS),
        ("a.json", [RESULTS[2], {"image_id": 7, "caption": ""}, RESULTS[0]]),
        ("a.json", [*RESULTS, {"image_id": "unlisted", "caption": "a cat"}]),
        ("a.json", {video: [caption] for video, caption in EXPECTED.items()}),
        ("a.out", RESULTS),
    ],
)
def test_forms_of_a_result_give_the_same_captions_in_the_lists_order(save, name, content):
    assert list(read_hypotheses(save(name, content), VIDEOS).items()) == list(EXPECTED.items())


@pytest.mark.parametrize(
    ("name", "content", "videos", "message"),
    [
        ("a.txt", "a\nb\n", VIDEOS, "2 lines but the list has 3 videos"),
        ("a.txt", "a\n\nb\nc\n", VIDEOS, "4 lines but the list has 3 videos"),
        ("a.txt", "", VIDEOS, "empty"),
        ("a.txt", "a\n", None, "--videos"),
        ("a.txt", "a\nb\n", ["v1", "v1"], "repeats v1"),
        ("a.txt", "a" * 10_001, ["v1"], "v1 has a caption over the limit"),
        ("a.txt", "video\tcaption\nv1\ta\nv3\tb\n", VIDEOS, r"1 of the 3 listed videos \(7\)"),
        ("a.txt", "v7\ta\nv8\tb\nv9\tc\n", VIDEOS, "3 of the 3 listed videos"),
        ("a.json", [], None, "empty"),
        ("a.json", RESULTS + RESULTS[:1], None, "more than one caption for v1"),
        ("a.json", RESULTS[1:], VIDEOS, r"no caption for 1 of the 3 listed videos \(v1\)"),
        ("a.json", [{"image_id": "v1", "caption": None}], None, "entry 1.*one caption"),
        ("a.json", {"v1": ["a", "b"]}, None, "one caption"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_captions_that_do_not_pair_with_videos_are_refused(save, name, content, videos, message):
    with pytest.raises(InputError, match=message):
        read_hypotheses(save(name, content), videos)


@given(
    st.dictionaries(
        st.sampled_from(["007", "1e5", "NA", "-4w_5_15", "clip.v2", "a.avi", "狗"]),
        st.text('ab é狗,|["\n\r\x0b\u2028'),
        min_size=1,
    ),
    st.sampled_from(["written.json", "written.txt"]),
)
def test_written_hypotheses_are_read_back(tmp_path_factory, hypotheses, name):
    path = tmp_path_factory.getbasetemp() / name
    write_hypotheses(path, hypotheses)
    videos = None if name.endswith(".json") else list(hypotheses)
    expected = {video: " ".join(caption.split()) for video, caption in hypotheses.items()}
    assert read_hypotheses(path, videos) == expected


def test_hypotheses_are_not_written_under_another_formats_name(tmp_path):
    with pytest.raises(InputError, match="a.csv is the name of a csv file"):
        write_hypotheses(tmp_path / "a.csv", EXPECTED)
