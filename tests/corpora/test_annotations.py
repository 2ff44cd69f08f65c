import collections
import csv
import io
import json
import pickle
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onmt_clip4cap.corpora.annotations import read_references
from onmt_clip4cap.errors import InputError

EXPECTED = {"007": ["A dog, running.", "null"], "clip.v2": ['un "café"']}
DOG, CAFE = EXPECTED["007"], EXPECTED["clip.v2"]
ROWS = [{"video": video, "caption": text} for video, texts in EXPECTED.items() for text in texts]
BODY = '007,"A dog, running."\n007,null\nclip.v2.mp4,"un ""café"""\n'
CSV = "video,caption\n" + BODY
TABS = '007\tA dog, running.\n007\tnull\nclip.v2\tun "café"\n'

LAYOUTS = {
    "plain.csv": CSV,
    "no_header.csv": BODY,
    "no_header.txt": TABS,
    "spaces.txt": "# a comment, 2011\n\n" + TABS.replace("\t", " "),
    "tabs.tsv": "Video ID\tSentence\n" + TABS,
    "semicolons.csv": "sep=;\nFILE NAME;Description\n" + TABS.replace("\t", ";"),
    "title.csv": "Captions,\nExported by,me\n,\n" + CSV + ",\n\n",
    "windows.csv": CSV.replace("\n", "\r\n").encode("cp1252"),
    "bom.csv": CSV.encode("utf-8-sig"),
    "unicode_text.txt": TABS.encode("utf-16"),
    "old_mac.csv": CSV.replace("\n", "\r"),
    "typed.csv": 'video, caption\n007, "A dog, running." \n 007 , null\nclip.v2, un "café"',
    "padded.csv": CSV.replace("\n", ",,\n"),
    "joined.csv": CSV.replace("007,null", "video,caption\n007,null"),
    "line_break.csv": CSV.replace("dog, ", "dog,\r\n"),
    "paths.csv": CSV.replace("007", "videos\\007.MP4").replace("clip", "videos/clip"),
    "wide.csv": 'caption 1,caption 2,id\n"A dog, running.",null,007\nun "café",,clip.v2\n',
    "same_heading.tsv": 'video\ttext\ttext\n007\tA dog, running.\tnull\nclip.v2\tun "café"\n',
    "python_list.tsv": f"video\tcaptions\n007\t{DOG}\nclip.v2\t{json.dumps(CAFE)}\n",
    "numpy_list.tsv": f"video\tcaptions\n007\t['A dog, running.' 'null']\nclip.v2\t{CAFE}\n",
    "numbered.tsv": "video_id\tfile\tcaption\n1\t007.avi\tA dog, running.\n1\t007.avi\tnull\n"
    '2\tclip.v2.avi\tun "café"\n',
    "rows.json": ROWS,
    "rows.jsonl": "\n\n".join(map(json.dumps, ROWS)),
    "misnamed.txt": ROWS,
    "wrapped.json": {"version": 1, "clips": ROWS},
    "by_split.json": {"train": ROWS[:2], "test": ROWS[2:]},
    "lists.json": [{"videoID": video, "enCap": texts} for video, texts in EXPECTED.items()],
    "mapping.json": EXPECTED,
    "objects.json": {video: {"sentences": texts} for video, texts in EXPECTED.items()},
    "pandas_columns.json": {key: dict(enumerate(row[key] for row in ROWS)) for key in ROWS[0]},
    "pandas_index.json": dict(enumerate(ROWS)),
    "columns.json": {key: [row[key] for row in ROWS] for key in ROWS[0]},
    "msrvtt.json": {
        "videos": [{"id": 0, "video_id": video} for video in EXPECTED],
        "sentences": [{"video_id": row["video"], "caption": row["caption"]} for row in ROWS],
    },
    "coco.json": {
        "images": [{"id": 1, "file_name": "007.mp4"}, {"id": 2, "file_name": "clip.v2.mp4"}],
        "annotations": [
            {"id": 9, "image_id": image, "caption": row["caption"]}
            for image, row in zip([1, 1, 2], ROWS, strict=True)
        ],
    },
    "words.pkl": collections.defaultdict(
        list, {video: [text.split() for text in texts] for video, texts in EXPECTED.items()}
    ),
    "CAP.pkl": {
        video: [{"caption": text, "tokenized": "x", "image_id": video} for text in texts]
        for video, texts in EXPECTED.items()
    },
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_same_references(save, name):
    assert read_references(save(name, LAYOUTS[name])) == EXPECTED


@pytest.mark.parametrize("video", ["007", "1e5", "NA", "null", "-4wsuPCjDBc_5_15", "a  b", "#1"])
def test_ids_stay_as_written(save, video):
    assert read_references(save("a.csv", f"video,caption\n{video},NaN\n")) == {video: ["NaN"]}


@pytest.mark.parametrize(
    "table",
    [
        "id,youtube_id,caption\n1,xyz,a dog",
        "id,caption,duration,split\nxyz,a dog,3.5,train",
        "id,scene,caption\nxyz,park,a dog",
        "video_id,clip_name,caption\nxyz,abc,a dog",
        "video,ref,text\nxyz,A-17,a dog",
        "video,description,text\nxyz,,a dog",
        "video,text,caption\nxyz,some notes,a dog",
        "video,tokenized,sentence\nxyz,a do g,a dog",
    ],
)
def test_the_right_columns_are_found_among_others(save, table):
    assert read_references(save("a.csv", table)) == {"xyz": ["a dog"]}


def test_json_numbers_stay_as_written(save):
    path = save("a.json", '[{"id": 1e5, "caption": "a"}, {"id": 1.10, "caption": "b"}]')
    assert list(read_references(path)) == ["1e5", "1.10"]


@pytest.mark.parametrize("stray", "\r\n\x0b\x0c\u2028")
def test_a_break_in_a_caption_is_a_space(save, stray):
    assert read_references(save("a.json", {"a": f"a dog{stray}runs"})) == {"a": ["a dog runs"]}


def test_quotation_marks_in_unquoted_tsv_are_text(save):
    path = save("a.tsv", 'v1\t"stop\nv2\ta cat\nv3\the is 6 foot 2"\n')
    assert read_references(path) == {"v1": ['"stop'], "v2": ["a cat"], "v3": ['he is 6 foot 2"']}


REFUSED = [
    ("a.csv", "", "holds no captions"),
    ("a.csv", "video,caption\n", "holds no captions"),
    ("a.csv", "video,caption\nv1,a dog, running\n", "line 2: more cells.*double quotes"),
    ("a.csv", "video,caption\nv1,a dog\n\nv2,\n", "line 4: v2 has no caption"),
    ("a.csv", "video,caption\nv1,a dog\n,a cat\n", "line 3: no video"),
    ("a.csv", 'video,caption\nv1,"a dog\nv2,a cat\n', "line 2: a quotation mark"),
    ("a.csv", 'video,caption\nv1,"a dog\nv2,a cat\nv3,a 2"\n', "line 2: a quotation mark"),
    ("a.csv", "video,blurb\nv1,a dog\n", "no caption column.*'blurb'.*--caption-column"),
    ("a.csv", "movie,caption\nv1,a dog\n", "no video column.*--video-column"),
    ("a.csv", "video,ref,blurb\nv1,A-17,a dog\n", "no caption column among 'video', 'ref'"),
    ("a.csv", "video,ref,text\nv1,see below,a dog\n", "captions: 'ref', 'text'.*--caption-column"),
    ("a.csv", "id,source,caption\n1,xyz,a dog\n", "videos: 'id', 'source'.*--video-column"),
    ("a.csv", "id,asset_id,caption\nc1,507,a dog\n", "videos: 'id', 'asset_id'"),
    ("a.csv", "name,source,caption\nAnn,a b.mp4,a dog\n", "videos: 'name', 'source'"),
    ("a.csv", "video_id,clip_id,caption\nv,1,a\nv,2,b\n", "videos: 'video_id', 'clip_id'"),
    ("a.csv", "movie,blurb\nv1,a dog\n", "neither a header"),
    ("a.csv", "Column1,Column2\nv1,a dog\n", "neither a header"),
    ("a.csv", "v1,a dog,train\n", "neither a header"),
    ("a.csv", "v1,a dog\nvideo,caption\nv2,a cat\n", "line 1: a row lies above the header"),
    ("a.csv", "video,caption\na.mp4,x\na.avi,y\n", "a.mp4 and a.avi would share the id a"),
    ("a.csv", "video,caption\nx/a.mp4,x\ny/a.mp4,y\n", "would share the id a"),
    ("a.csv", "video,caption\nv1," + "a" * 200_000, "limit of 10,000 characters"),
    ("a.csv", "video,caption" + ",x" * 1000 + "\nv1,a\n", "limit of 1000 columns"),
    ("a.txt", "a dog runs\na cat sits\n", "neither a header"),
    ("a.txt", "v1 a dog\nruns fast\n", "line 2: 'runs' does not look like a video"),
    ("a.xlsx", "PK", "save it as CSV"),
    ("a.json", '[{"video": "a",\n "caption": "b"},]', "line 2, column 18: not valid JSON"),
    ("a.json", "[" * 100_000, "nested too deeply"),
    ("a.json", '{"a": "x", "a": "y"}', "key a twice"),
    ("a.json", "5", "neither a list"),
    ("a.json", ["a dog"], "entry 1: expected an object"),
    ("a.json", {"a": None}, "a has no caption"),
    ("a.json", {"a": True}, "not text but of type bool"),
    ("a.json", {"a\nb": "x"}, "is not a video's id"),
    ("a.json", {"video": ["a", "b"], "caption": ["x"]}, "2 videos but 1 of 'caption'"),
    ("a.json", {"images": [], "annotations": [{"image_id": 1}]}, "no one list"),
    ("a.json", {"images": [{"id": "b"}], "annotations": ROWS}, "1 videos without captions: b"),
    ("a.pkl", pickle.dumps(EXPECTED)[:-9], "not a pickle"),
    ("a.pkl", [{1: 2}], "no video column"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[case[2] for case in REFUSED])
def test_a_bad_file_is_refused_with_its_name_and_the_cause(save, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_references(save(name, content))


def test_too_many_captions_are_refused(save, monkeypatch):
    monkeypatch.setattr("onmt_clip4cap.corpora.tables.MAX_CAPTIONS", 2)
    with pytest.raises(InputError, match="limit of 2 captions"):
        read_references(save("a.csv", CSV))


def test_a_pickle_runs_no_code(save, tmp_path):
    class Toucher:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    with pytest.raises(InputError, match="asks to run .*open"):
        read_references(save("a.pkl", {"a": [Toucher()]}))
    assert not (tmp_path / "touched").exists()


def test_python_2_strings_are_utf8(save):
    assert read_references(save("a.pkl", b"\x80\x02}U\x02v1U\x05caf\xc3\xa9s.")) == {"v1": ["café"]}


@pytest.mark.parametrize(
    ("content", "asked"),
    [
        (LAYOUTS["coco.json"], "2"),
        ({"info": "MSR-VTT", "annotations": [{"image_id": 6513, "caption": CAFE}]}, "video6513"),
        ({"videos": [], "sentences": [{"video_id": "video6513", "caption": CAFE}]}, "6513"),
        (EXPECTED, "clip.v2.mp4"),
    ],
)
def test_references_answer_to_a_videos_other_name(save, content, asked):
    assert read_references(save("a.json", content), [asked])[asked] == CAFE


@pytest.mark.parametrize(
    ("name", "video", "asked"),
    [
        ("a.csv", "1", ["1", "video1"]),
        ("a.csv", "1", ["video1"]),
        ("a.csv", "video1", ["1"]),
        ("msrvtt.csv", "1", ["1", "video1"]),
    ],
)
def test_numbered_videos_are_not_taken_for_others(save, name, video, asked):
    assert list(read_references(save(name, f"{video}.mp4,a dog\n"), asked)) == [video]


def test_reading_imports_no_heavy_library(save):
    code = (
        "import sys; from onmt_clip4cap.corpora.annotations import read_references;"
        "[read_references(path) for path in sys.argv[1:]];"
        "sys.exit(bool({'torch', 'pandas', 'numpy'} & set(sys.modules)))"
    )
    subprocess.run(
        [sys.executable, "-c", code, save("a.json", ROWS), save("a.csv", CSV)], check=True
    )


captions = (
    st.text("ab é狗,;|'\"\\#", min_size=1).map(lambda text: " ".join(text.split())).filter(bool)
)
tables = st.dictionaries(
    st.text("ab01-_.", min_size=1), st.lists(captions, min_size=1, max_size=3), min_size=1
)


@given(tables, st.sampled_from(",;\t|"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_what_a_csv_writer_saves_is_read_back(tmp_path_factory, table, separator, quoting):
    text = io.StringIO()
    rows = [(video, caption) for video, texts in table.items() for caption in texts]
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([("video", "caption"), *rows])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode())
    assert read_references(path) == table


keys = st.sampled_from(
    [
        "video",
        "caption",
        "videos",
        "sentences",
        "images",
        "annotations",
        "id",
        "split",
        "train",
        "a",
    ]
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | keys,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
)
pieces = st.sampled_from(["video", "caption", "v1", "a b", *',;\t"\n\r#[]\0'])


@given(values.map(json.dumps) | st.lists(pieces).map("".join))
def test_any_text_is_read_or_refused_with_a_message(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_bytes(text.encode())
    try:
        references = read_references(path)
    except InputError as error:
        assert "any.txt" in str(error)
    else:
        assert references
        assert all(video and texts and all(texts) for video, texts in references.items())


@pytest.mark.parametrize(
    ("name", "n_videos", "n_captions"),
    [
        ("msrvtt/test_videodatainfo.json", 2990, 59800),
        ("msrvtt/msrvtt_val_cocofmt.json", 497, 9940),
        ("msrvtt/MSRVTT_JSFUSION_test.csv", 1000, 1000),
        ("msvd/corpus-csv/val.csv", 100, 4291),
        ("msvd/s2vt-sents/sents_val_lc_nopunc.txt", 100, 4290),
        ("msvd/clip4caption-pkl/raw-captions_mapped.pkl", 1970, 80827),
        ("msvd/youtube2text-pkl", 1970, 80839),
    ],
)
def test_published_annotations_are_read_whole(shared, name, n_videos, n_captions):
    references = read_references(shared / "data" / name)
    assert (len(references), sum(map(len, references.values()))) == (n_videos, n_captions)
