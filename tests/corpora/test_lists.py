import pytest

from onmt_clip4cap.corpora.lists import read_video_ids
from onmt_clip4cap.errors import InputError


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.videos", "007.npy\nclip.v2.npy\nNA.npy\n"),
        ("a.txt", "\ufeff007\r\n\r\n clip.v2 \r\nNA"),
        ("a.txt", '# test videos\nvideos/007.MP4\n"C:\\videos\\clip.v2.avi"\nNA\n'),
        ("a.txt", "video_id\n007\nclip.v2\nNA\n"),
        ("a.csv", "007\nclip.v2\nNA\n"),
        ("a.csv", "My videos\nVideo ID\n007,\nclip.v2,\nNA,\n"),
        ("a.csv", "video_id;\n007;\nclip.v2;\nNA;\n"),
        ("a.csv", "key,video_id,sentence\nr0,007,a\nr1,clip.v2,b\nr2,NA,c\n"),
    ],
)
def test_forms_of_a_list_give_the_same_ids(save, name, text):
    assert read_video_ids(save(name, text)) == ["007", "clip.v2", "NA"]


def test_feature_names_lose_nothing_but_npy(save):
    videos = ["video", "a.avi", "a,  b", "# 1", "10.30\u202fAM", "video"]
    assert read_video_ids(save("a.src", "".join(f"{video}.npy\n" for video in videos))) == videos


@pytest.mark.parametrize(("name", "text"), [("a.txt", "\n"), ("a.csv", "video_id\n")])
def test_an_empty_list_is_refused(save, name, text):
    with pytest.raises(InputError, match="lists no videos"):
        read_video_ids(save(name, text))
