import io
from pathlib import Path

import numpy as np
import pytest
import torch
from onmt.bin.translate import _get_parser
from onmt.translate.translator import build_translator
from toy import DIM, TINY, TRANSLATE, lines, onmt, shell, translate, write_lines, write_manifest

from onmt_clip4cap.decoding.loading import load_model
from onmt_clip4cap.features import write_features
from onmt_clip4cap.training.checkpoints import load_checkpoint

pytestmark = pytest.mark.usefixtures("project")


@pytest.mark.parametrize("model", ["words_step_150.pt", "pieces_step_150.pt"])
@pytest.mark.parametrize(
    "options",
    [
        "",
        "-fp32 -batch_size 4",
        "-beam_size 1",
        "-beam_size 1 -random_sampling_topk 5 -random_sampling_temp 0.05",
        "-block_ngram_repeat 2 -length_penalty wu -alpha 0.3 -verbose -report_time",
        "-coverage_penalty summary -beta 0.01 -attn_debug",
        "-tgt val.best -verbose -n_best 1",
    ],
)
def test_every_search_prints_the_learned_captions_as_plain_text(model, options):
    assert translate(f"-model {model} {options}") == lines("val.best")


def test_n_best_lists_are_distinct_and_best_first():
    captions = translate("-model pieces_step_150.pt -n_best 3")
    assert captions[::3] == lines("val.best")
    assert captions[1::3] == ["the" + caption[1:] for caption in lines("val.best")]


def test_clip4cap_models_default_to_a_length_penalty_that_the_user_can_change():
    def scores(options):
        opt = _get_parser().parse_args(f"{TRANSLATE} -model words_step_150.pt -fp32 {options}")
        translator = build_translator(opt, report_score=False, out_file=io.StringIO())
        return [best[0] for best in translator.translate("val.videos", src_dir="features")[0]]

    # The length counts the start and end tokens.
    penalties = [(5 + len(caption.split()) + 2) / 6 for caption in lines("val.best")]
    plain = np.array(scores("-length_penalty none"))
    assert scores("") == pytest.approx(plain / penalties)
    assert scores("-alpha 0.5") == pytest.approx(plain / np.sqrt(penalties))


def test_sampling_varies_with_the_seed_and_repeats_with_it():
    options = "-model words_step_50.pt -beam_size 1 -random_sampling_topk -1 -seed"
    assert translate(f"{options} 1") == translate(f"{options} 1") != translate(f"{options} 2")


def test_a_prefix_starts_each_caption():
    write_lines("prefixes", ["The"] * 6)
    captions = translate("-model words_step_150.pt -tgt prefixes -tgt_prefix")
    assert captions == ["The" + caption[1:] for caption in lines("val.best")]


def test_one_checkpoint_twice_gives_its_own_captions():
    alone = translate("-model words_step_50.pt -n_best 3 -fp32")
    assert translate("-model words_step_50.pt words_step_50.pt -n_best 3 -fp32") == alone


def test_stock_and_clip4cap_models_decode_together():
    assert translate("-model words_step_150.pt stock_step_3.pt -min_length 3")[0] == "a cat runs"


def test_two_vocabularies_are_refused_with_a_pointer_to_the_vote():
    with pytest.raises(SystemExit, match="different vocabularies.*clip4cap vote"):
        translate("-model words_best.pt pieces_step_150.pt")


def test_the_python_interface_gives_the_same_captions():
    opt = _get_parser().parse_args(f"{TRANSLATE} -model pieces_step_150.pt")
    translator = build_translator(opt, report_score=False)
    names = [name.encode() for name in lines("val.videos")]
    _, captions = translator.translate(src=names, src_dir="features", batch_size=4)
    translator.out_file.close()
    assert [best[0] for best in captions] == lines("out.txt") == lines("val.best")


def test_a_list_may_hold_ids_blank_lines_and_windows_line_ends():
    ids = [name.removesuffix(".npy") for name in lines("val.videos")]
    Path("val.videos").write_text("\r\n\r\n".join(ids), encoding="utf-8-sig")
    assert translate("-model words_best.pt") == lines("val.best")


def test_a_long_video_is_sampled_over_its_whole_length():
    onmt("train", f"-data data {TINY} -train_steps 1 -max_frames 3")
    write_features("long.npy", np.arange(9.0)[:, None].repeat(DIM, axis=1))
    loaded = load_model("model_step_1.pt", torch.device("cpu"))
    assert loaded.read_video("long.npy")[:, 0].tolist() == [0, 4, 8]


def remove_a_weight():
    checkpoint = load_checkpoint("words_best.pt")
    del checkpoint["model"]["encoder.projection.bias"]
    torch.save(checkpoint, "words_best.pt")


def write_a_later_format():
    checkpoint = load_checkpoint("words_best.pt")
    checkpoint["clip4cap"]["format_version"] += 1
    torch.save(checkpoint, "words_best.pt")


LAST = "features/val-zebra-e0.npy"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: write_manifest("features", "second"), "clip-first.*clip-second"),
        (lambda: write_manifest("features", tuned_on=("val-dog-r0",)), "tuned on 1 .*val-dog-r0"),
        (lambda: Path(LAST).unlink(), "1 of 6 feature files are not in features: val-zebra-e0"),
        (lambda: write_features(LAST, np.ones((2, 5))), "e0.npy has 5-d features"),
        (lambda: write_features(LAST, np.full((2, DIM), np.nan)), "e0.npy holds NaN"),
        (lambda: Path("val.videos").write_text("\n"), "val.videos lists no videos"),
        (lambda: Path("words_best.pt").write_text("junk"), "words_best.pt is damaged"),
        (lambda: Path("words_best.pt").unlink(), "words_best.pt: No such file"),
        (lambda: Path("data.vocab.pt").replace("words_best.pt"), "is not a checkpoint"),
        (remove_a_weight, "words_best.pt: .*encoder.projection.bias"),
        (write_a_later_format, "format version 2.*upgrade"),
    ],
)
def test_bad_input_is_named_and_the_old_output_survives(damage, message):
    Path("out.txt").write_text("earlier\n")
    damage()
    with pytest.raises(SystemExit, match=message):
        translate("-model words_best.pt -batch_size 2")
    assert lines("out.txt") == ["earlier"]


def test_videos_that_tuned_the_training_features_are_caught_without_a_manifest():
    write_manifest("features", tuned_on=("train-dog-r0",))
    onmt(
        "preprocess",
        "-data_type vec -src_dir features -train_src train.src -train_tgt train.tgt -save_data t",
    )
    onmt("train", f"-data t {TINY} -train_steps 1")
    Path("features/manifest.json").unlink()
    with pytest.raises(SystemExit, match="train-dog-r0.*-allow_tuned_videos"):
        translate("-model model_step_1.pt -src train.videos")
    assert len(translate("-model model_step_1.pt -src train.videos -allow_tuned_videos")) == 24


def test_forgetting_the_data_type_is_explained():
    Path("pred.txt").write_text("earlier\n")
    with pytest.raises(SystemExit, match="add -data_type vec"):
        onmt("translate", "-model words_best.pt -src val.videos")
    assert lines("pred.txt") == ["earlier"]


def test_report_time_logs_opennmts_own_lines(project):
    command = f"onmt_translate {TRANSLATE} -model words_best.pt -report_time"
    log = shell(command).stderr
    for line in ("Total translation time (s): ", "Average translation time (s): "):
        assert line in log
    assert "Tokens per second: " in log
