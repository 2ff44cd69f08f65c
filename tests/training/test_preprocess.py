import shutil
from pathlib import Path

import numpy as np
import pytest
from toy import DIM, PREPROCESS, TINY, lines, onmt, write_lines, write_manifest

from onmt_clip4cap.features import write_features
from onmt_clip4cap.model.vocabulary import Vocabulary
from onmt_clip4cap.training.shards import load_corpus, load_fields

pytestmark = pytest.mark.usefixtures("project")
FILE = "features/train-dog-r1.npy"


def preprocess(options=""):
    onmt("preprocess", f"{PREPROCESS} -overwrite {options}")
    return load_corpus("data", "train"), Vocabulary(load_fields("data.vocab.pt"))


def test_each_video_is_kept_once_and_stays_with_its_captions():
    corpus, _ = preprocess()
    assert len(corpus.features) == 24
    assert corpus.captions == lines("train.tgt")
    assert [f"{corpus.video_ids[i]}.npy" for i in corpus.video_of_caption] == lines("train.src")
    assert (corpus.features[corpus.video_ids.index("train-dog-r1")] == np.load(FILE)[:, 0]).all()


def test_shards_do_not_grow_with_the_features():
    before = Path("data.train.0.pt").stat().st_size
    write_features(FILE, np.ones((5000, DIM)))
    preprocess()
    assert Path("data.train.0.pt").stat().st_size < before + 200


def test_stock_vocabulary_options_apply():
    assert "The" in preprocess()[1].tokens
    _, vocabulary = preprocess("-lower")
    assert vocabulary.decode(vocabulary.encode(["THE cat"])[0]) == "the cat"
    assert preprocess("-tgt_words_min_frequency 49")[1].tokens[4:] == ["a"]
    assert {len(x.split()) for x in preprocess("-tgt_seq_length 3")[0].captions} == {3}
    assert len(preprocess("-tgt_seq_length_trunc 2")[1].encode(["a cat runs"])[0]) == 2
    write_lines("chosen", ["runs", "cat"])
    assert preprocess("-tgt_vocab chosen")[1].tokens[4:] == ["runs", "cat"]


def test_word_lists_are_read_as_editors_save_them(capsys):
    Path("chosen").write_text("runs 7\r\n\r\ncat 9\r\n", encoding="utf-8-sig")
    assert preprocess("-tgt_vocab chosen -src_vocab chosen")[1].tokens[4:] == ["runs", "cat"]
    assert "chosen is unused" in capsys.readouterr().err
    assert preprocess("-src_vocab data.vocab.pt")[1].tokens[4:] == ["runs", "cat"]


def test_frame_limits_are_not_ignored_in_silence(capsys):
    preprocess()
    assert "-max_frames" not in capsys.readouterr().err
    preprocess("-src_seq_length 50")
    assert "-max_frames" in capsys.readouterr().err


def test_a_stray_line_break_in_a_caption_shifts_nothing():
    captions = lines("train.tgt")
    Path("train.tgt").write_bytes("\r\n".join(["a\u2028cat\rruns", *captions[1:], "", ""]).encode())
    assert preprocess()[0].captions == captions


def test_file_names_are_taken_as_written():
    shutil.copy(FILE, "features/-two  spaces.v2.npy")
    write_lines("train.src", ["-two  spaces.v2.npy", *lines("train.src")[1:]])
    assert preprocess()[0].video_ids[0] == "-two  spaces.v2"


def test_features_from_other_tools_need_no_middle_axis_or_manifest():
    np.save(FILE, np.load(FILE)[:, 0].astype(np.float16))
    Path("features/manifest.json").unlink()
    preprocess()
    onmt("train", f"-data data {TINY} -train_steps 1")
    assert Path("model_step_1.pt").exists()


def test_a_rerun_needs_overwrite_and_leaves_no_stale_shard():
    shutil.copy("data.train.0.pt", "data.train.7.pt")
    with pytest.raises(SystemExit, match="data.train.0.pt already exists; pass -overwrite"):
        onmt("preprocess", PREPROCESS)
    onmt("preprocess", PREPROCESS.replace("-valid_src val.src -valid_tgt val.tgt", "-overwrite"))
    assert sorted(path.name for path in Path().glob("data.*")) == [
        "data.train.0.pt",
        "data.vocab.pt",
    ]


def mix_two_image_models():
    shutil.copytree("features", "other")
    write_manifest("other", "second")
    write_lines("val.src", [f"other/{name}" for name in lines("val.src")])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: write_lines("train.tgt", lines("train.tgt")[1:]), "96 lines but train.tgt has 95"),
        (lambda: Path(FILE).unlink(), "1 of 24 feature files are not in features: train-dog-r1"),
        (lambda: write_features(FILE, np.full((2, DIM), np.nan)), "dog-r1.npy holds NaN"),
        (lambda: write_features(FILE, np.ones((0, DIM))), "dog-r1.npy has shape"),
        (lambda: write_features(FILE, np.ones((2, 9))), "dog-r1.npy has 9-d features"),
        (lambda: np.save(FILE, np.array([print])), "dog-r1.npy is damaged, or is not"),
        (lambda: Path("val.tgt").unlink(), "valid tgt file"),
        (lambda: write_lines("train.tgt", [""] * 96), "every caption in train.tgt is empty"),
        (lambda: shutil.copy("vocab.txt", "features/manifest.json"), "is not a feature manifest"),
        (lambda: write_lines("val.tgt", ["a " * 6000] * 24), "val.tgt: line 1 is over the limit"),
        (mix_two_image_models, "clip-first.*clip-second"),
    ],
)
def test_bad_input_is_named_and_the_old_data_survives(damage, message):
    before = {path: path.read_bytes() for path in Path().glob("data.*")}
    damage()
    with pytest.raises(SystemExit, match=message):
        preprocess()
    assert {path: path.read_bytes() for path in Path().glob("data.*")} == before


def test_features_that_change_or_go_after_preprocessing_are_named():
    preprocess()
    np.save(FILE, np.load(FILE) + 1)
    with pytest.raises(SystemExit, match="1 feature files have changed.*train-dog-r1.npy"):
        onmt("train", f"-data data {TINY}")
    Path(FILE).unlink()
    with pytest.raises(SystemExit, match="moved or deleted.*train-dog-r1.npy"):
        onmt("train", f"-data data {TINY}")


def test_prepared_data_can_move_with_its_features_or_without(project):
    preprocess()
    Path("deeper/down").mkdir(parents=True)
    shutil.copy("data.train.0.pt", "deeper/down")
    assert len(load_corpus("deeper/down/data", "train").features) == 24
    moved = project.rename(project.with_name("moved"))
    assert len(load_corpus(f"{moved}/data", "train").features) == 24
