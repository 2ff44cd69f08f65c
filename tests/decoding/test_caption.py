"""``clip4cap caption`` and ``export``, with models that learn a table of non-English captions."""

import json
import os
import pickletools
import shutil
import subprocess
import zipfile
from contextlib import nullcontext
from pathlib import Path

import ffmpeg
import numpy as np
import pytest
import torch
from PIL import Image
from toy import STOCK_TRANSFORMER, TINY, lines, onmt, shell, translate, weights

from onmt_clip4cap import Captioner
from onmt_clip4cap.cli.main import main
from onmt_clip4cap.corpora.hypotheses import read_hypotheses
from onmt_clip4cap.decoding import captioner as captioner_module
from onmt_clip4cap.decoding.embedding import embed_captions
from onmt_clip4cap.decoding.subtitles import Cue
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.backbones import recorded
from onmt_clip4cap.extractors.backbones.loading import is_built_in, load_backbone
from onmt_clip4cap.extractors.backbones.tuned import describe_tuned
from onmt_clip4cap.extractors.settings import DEFAULT_BACKBONE, Sampling
from onmt_clip4cap.extractors.video.workers import VideoError
from onmt_clip4cap.training.checkpoints import Provenance, average_checkpoints, load_checkpoint

CAPTIONS = {"red": "красный экран", "blue": "蓝色 的 屏幕", "lime": "écran très vert"}
COLOURS = " ".join(f"videos/{colour}.mp4" for colour in CAPTIONS)


def clip4cap(arguments):
    main(arguments.split())


def film(path, *colours):
    sources = "".join(f"color={colour}:64x48:r=5:d=2[v{n}];" for n, colour in enumerate(colours))
    joined = "".join(f"[v{n}]" for n in range(len(colours))) + f"concat={len(colours)}"
    subprocess.run(
        ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", sources + joined, path], check=True
    )


def changed(path, change, output="changed.pt"):
    checkpoint = load_checkpoint(path)
    change(checkpoint["clip4cap"])
    torch.save(checkpoint, output)
    return output


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_clip):
    """``plain.pt`` has learnt from the tiny CLIP's features, and ``tuned.pt`` from ``vtm.pt``'s."""
    folder = tmp_path_factory.mktemp("private")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        Path("videos").mkdir()
        for colour in CAPTIONS:
            film(f"videos/{colour}.mp4", colour)
        film("film.mp4", "red", "red", "blue", "lime")
        rows = [f"{colour}.mp4,{caption},train\n" for colour, caption in CAPTIONS.items()]
        Path("table.csv").write_text("video,caption,split\n" + "".join(rows), encoding="utf-8")
        clip4cap("prepare table table.csv -o lists")
        backbone = load_backbone(tiny_clip)
        backbone.image_tower.proj.data = backbone.image_tower.proj.data.flip(1)
        torch.save(describe_tuned(backbone, ["other"]), "vtm.pt")
        for name, option in [("plain", f"--backbone {tiny_clip}"), ("tuned", "--vtm vtm.pt")]:
            clip4cap(f"extract videos -o {name} {option} --fps 2 --max-frames 3")
            lists = "-train_src lists/train.src -train_tgt lists/train.tgt"
            onmt("preprocess", f"-data_type vec -src_dir {name} {lists} -save_data {folder / name}")
            options = f"{TINY} -train_steps 100 -learning_rate 0.005 -feature_dropout 0"
            onmt("train", f"-data {folder / name} -save_model {folder / name} {options}")
            Path(f"{name}_step_100.pt").rename(f"{name}.pt")
    return folder


@pytest.fixture
def folder(trained, tmp_path, monkeypatch):
    """Work in a copy, as a user who has never loaded the tuned weights."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "copy"))
    Path("val.videos").write_text("\n".join(CAPTIONS))


@pytest.fixture
def caption(folder, tiny_clip, capfd):
    def run(arguments, checkpoint="plain.pt"):
        capfd.readouterr()
        clip4cap(f"caption {checkpoint} {arguments} --backbone {tiny_clip}")
        return capfd.readouterr().out

    return run


def test_a_sentence_a_video_in_the_order_given(caption):
    assert caption("videos/red.mp4") == CAPTIONS["red"] + "\n"
    assert caption(COLOURS).splitlines() == [f"videos/{x}.mp4\t{CAPTIONS[x]}" for x in CAPTIONS]
    assert caption("videos/red.mp4 --consensus 16") == CAPTIONS["red"] + "\n"
    with pytest.raises(SystemExit, match="consensus takes 2 to"):
        caption("videos/red.mp4 --consensus 1")
    assert caption("videos -o all.json") == ""
    assert read_hypotheses("all.json") == CAPTIONS


def test_a_csv_name_gives_a_table_with_composed_ids(caption):
    Path("videos/red.mp4").rename("videos/cafe\u0301, 2.mp4")
    Path("videos/blue.mp4").rename("videos/=1+1.mp4")
    caption("videos -o all.csv")
    assert lines("all.csv")[1].startswith("'=1+1,")
    assert read_hypotheses("all.csv")["=1+1"] == CAPTIONS["blue"]
    assert lines("all.csv")[0] == "image_id,source,caption,confidence"
    assert read_hypotheses("all.csv")["caf\xe9, 2"] == CAPTIONS["red"]


def test_each_file_of_a_subtitle_folder_spares_what_is_not_text(caption):
    Path("out").mkdir()
    Path("out/red.srt").symlink_to("../film.mp4")
    with pytest.raises(SystemExit, match="red.srt holds a video"):
        caption("videos --format srt -o out")


@pytest.mark.parametrize(
    "options", ["-o out/all.json", "-o out/all.csv --segment 1", "-o out --format srt"]
)
def test_a_rerun_does_only_what_an_interrupted_job_left(caption, options, monkeypatch):
    captioned, real = [], Captioner._describe

    def count(self, videos, candidates):
        captioned.append(videos)
        if len(captioned) == interrupt_at:
            raise KeyboardInterrupt
        return real(self, videos, candidates)

    def run(more="", stop_at=None):
        nonlocal interrupt_at
        interrupt_at = stop_at
        captioned.clear()
        with pytest.raises(SystemExit, match="130") if stop_at else nullcontext():
            caption(f"{COLOURS} {options} {more}")
        return len(captioned), {path.name: path.read_bytes() for path in Path("out").iterdir()}

    interrupt_at = None
    monkeypatch.setattr(Captioner, "_describe", count)
    monkeypatch.setattr(captioner_module, "CAPTIONS_AT_ONCE", 1)
    n_calls, expected = run()
    shutil.rmtree("out")
    run(stop_at=n_calls)
    [journal] = Path("out").glob(".*")
    journal.write_text(journal.read_text() + '\n["cut short by a kill')
    assert run() == (n_calls // 3, expected)
    run(stop_at=n_calls)
    assert run("--fps 1")[0] == n_calls
    run(stop_at=n_calls)
    shutil.copy("videos/lime.mp4", "videos/red.mp4")
    assert run()[0] == 2 * n_calls // 3


FORKING = """
import os, signal, sys, torch
from onmt_clip4cap import Captioner

torch.set_num_threads(2)
captioner = Captioner("plain.pt", sys.argv[1])
print(captioner.caption("videos/red.mp4"), flush=True)
if os.fork() == 0:
    signal.alarm(60)
    print(captioner.caption("videos/blue.mp4"), flush=True)
    sys.exit(print(next(captioner.caption_segments("videos/lime.mp4")).caption))
os.wait()
print(captioner.caption("videos/red.mp4"), torch.get_num_threads())
"""


def test_a_forked_child_captions_and_so_does_its_parent(folder, tiny_clip):
    Path("server.py").write_text(FORKING)
    said = shell(f"python server.py {tiny_clip}").stdout.splitlines()
    assert said == [*CAPTIONS.values(), f"{CAPTIONS['red']} 2"]


def test_an_ascii_locale_changes_no_name(folder, tiny_clip):
    Path("videos/lime.mp4").rename("videos/e\u0301cran.mp4")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    Path("val.videos").write_text("\xe9cran", encoding="utf-8")
    shell(f"clip4cap extract videos -o new --backbone {tiny_clip}", env=ascii_only)
    options = "-data_type vec -src_dir new -src val.videos -model plain.pt -output out.txt"
    shell(f"onmt_translate {options}", env=ascii_only)
    assert lines("out.txt") == [CAPTIONS["lime"]]


def test_the_captioner_samples_as_recorded_and_takes_many_videos(folder, tiny_clip):
    captioner = Captioner("plain.pt", tiny_clip)
    assert captioner._encoder.manifest.sampling == Sampling(2, 3)
    assert captioner.caption("videos/blue.mp4") == CAPTIONS["blue"]
    outcomes = [x for _, x in captioner.caption_all(["none.mp4", *COLOURS.split()] * 5)]
    assert isinstance(outcomes[16], VideoError) and outcomes[17:] == list(CAPTIONS.values())
    with pytest.raises(VideoError, match="table.csv"):
        captioner.caption("table.csv")


def test_the_captioner_takes_what_a_service_holds(folder, tiny_clip, tmp_path, monkeypatch):
    captioner = Captioner("plain.pt", tiny_clip)
    Path("spool").mkdir()
    monkeypatch.setattr("tempfile.tempdir", "spool")
    content, blue = Path("videos/blue.mp4").read_bytes(), Image.new("RGB", (64, 48), "blue")
    arrays = np.asarray(blue), np.stack([blue] * 9), np.stack([blue] * 9)[:, ::-1, ::2]
    with Path("videos/blue.mp4").open("rb") as stream:
        for video in (content, bytearray(content), stream, blue, [blue.convert("P")] * 2, *arrays):
            assert captioner.caption(video) == CAPTIONS["blue"]
    content = Path("film.mp4").read_bytes()
    assert captioner.caption(content, start=4, end=6) == CAPTIONS["blue"]
    assert captioner.caption("film.mp4", start=6) == CAPTIONS["lime"]
    assert [cue.start_seconds for cue in captioner.caption_segments(content, 2)] == [0, 4, 6]
    with Path("table.csv").open("rb") as table, Path("table.csv").open() as text:
        for video, times, message in [
            (b"junk", (), "^the video: it is not a video"),
            (table, (), "^table.csv: it is not a video"),
            (text, (), "a file opened with 'rb'"),
            ([], (), "no frames"),
            (Image.new("I;16", (64, 48)), (), "8-bit PIL image"),
            (arrays[1] / 255, (), "type float64"),
            (arrays[1].transpose(0, 3, 1, 2), (), r"shape \(3, 48, 64\)"),
            (arrays[1], (1, 2), "frames have no times"),
            (content, (3, 2), "the end must come after it"),
        ]:
            with pytest.raises(InputError, match=message):
                captioner.caption(video, *times)
    assert not list(Path("spool").iterdir())


def test_frames_pass_from_a_folder_through_training_and_export(caption, tiny_clip):
    clip4cap(f"extract videos/red.mp4 -o parts --backbone {tiny_clip} --frames 4")
    clip4cap(f"extract videos -o parts --backbone {tiny_clip}")
    assert np.load("parts/blue.npy").shape[0] == 4
    lists = "-train_src lists/train.src -train_tgt lists/train.tgt"
    onmt("preprocess", f"-data_type vec -src_dir parts {lists} -save_data parts")
    onmt("train", f"-data parts -save_model parts {TINY} -train_steps 1")
    clip4cap("export parts_step_1.pt -o small.pt")
    assert Captioner("small.pt", tiny_clip)._encoder.manifest.sampling == Sampling(frames=4)
    film("fade.mp4", "red", "blue", "red")
    assert caption("fade.mp4 --frames 1") == CAPTIONS["blue"] + "\n"


def streams_of(path):
    """Each stream's kind, with a digest of its packets."""
    digests = ffmpeg.input(path).output("-", format="streamhash", c="copy", map=0).run(quiet=True)
    return [line.split(",")[1:] for line in digests[0].decode().splitlines()]


@pytest.mark.parametrize(
    ("source", "copy"), [("a.mp4", "b.MP4"), ("a.mp4", "b.mkv"), ("a.webm", "b.webm")]
)
def test_a_copy_gets_the_captions_and_keeps_its_streams(caption, source, copy):
    shell(f"ffmpeg -v error -i film.mp4 -f lavfi -i sine=d=8 {source}")
    caption(f"{source} --segment 2 --embed -o {copy}")
    *kept, (kind, _) = streams_of(copy)
    assert (kept, kind) == (streams_of(source), "s")
    subtitles = shell(f"ffmpeg -v error -i {copy} -f srt -").stdout
    cues = [block.splitlines()[1:] for block in subtitles.strip().split("\n\n")]
    assert [text for _, text in cues] == list(CAPTIONS.values())
    assert [times[:8] for times, _ in cues] == ["00:00:00", "00:00:04", "00:00:06"]


def test_a_container_that_cannot_hold_the_video_is_found_early(folder):
    cues = iter([Cue(0, 1, "one"), Cue(1, 2, "two")])
    with pytest.raises(VideoError, match="cannot be copied to film.webm"):
        embed_captions(Path("film.mp4"), cues, Path("film.webm"))
    assert next(cues).caption == "two"


def test_copies_go_to_a_folder_and_replace_nothing(caption, caplog):
    shell("ffmpeg -v error -i film.mp4 -c:v libx264 videos/old.avi")
    Path("out").mkdir()
    Path("out/red.mp4").write_text("mine")
    with pytest.raises(SystemExit, match="1 could not be captioned: videos/red.mp4"):
        caption("videos --embed -o out")
    assert "out/red.mp4 exists" in caplog.text
    assert Path("out/red.mp4").read_text() == "mine"
    assert [kind for kind, _ in streams_of("out/old.mkv")] == ["v", "s"]
    for options, message in [
        ("", "needs -o"),
        ("-o film.mp4", "replaces no file"),
        ("-o film.srt", "writes files that end in"),
        ("-o film.webm", "1 could not be captioned"),
    ]:
        with pytest.raises(SystemExit, match=message):
            caption(f"film.mp4 --embed {options}")
    assert "an .mkv file holds more codecs" in caplog.text
    assert not list(Path().glob("*film.webm*"))


def test_importing_the_package_loads_no_captioner():
    code = "import onmt_clip4cap, sys; print('numpy' in sys.modules, hasattr(onmt_clip4cap, 'x'))"
    assert shell(f'python -c "{code}"').stdout == "False False\n"


@pytest.mark.parametrize("length", ["1", "scenes"])
def test_segments_are_captioned_and_repeats_merged(caption, length):
    records = json.loads(caption(f"film.mp4 --segment {length} --format json"))
    expected = list(zip([0, 4, 6], [4, 6, 8], CAPTIONS.values(), strict=True))
    assert [(x["start"], x["end"], x["caption"]) for x in records] == expected
    last = caption(f"film.mp4 --segment {length}").splitlines()[-1]
    assert last == f"00:00:06.000\t00:00:08.000\t{CAPTIONS['lime']}"


@pytest.mark.parametrize("kind", ["srt", "vtt"])
def test_ffmpeg_reads_the_subtitles(caption, kind):
    caption(f"film.mp4 --segment 2 -o film.{kind}")
    shell(f"ffmpeg -v error -i film.{kind} back.srt")
    assert lines("back.srt")[2::4] == list(CAPTIONS.values())
    assert lines("back.srt")[5] == "00:00:04,000 --> 00:00:06,000"


@pytest.mark.parametrize(
    "options", ["-o out.json", "-o out.json --segment 5", "-o out --format srt"]
)
def test_bad_videos_are_named_and_good_ones_kept(caption, options, caplog):
    Path("empty.mp4").touch()
    with pytest.raises(SystemExit, match="2 could not be captioned: empty.mp4, none.mp4"):
        caption(f"empty.mp4 videos/red.mp4 none.mp4 {options}")
    assert "empty.mp4: it is empty" in caplog.text
    [written] = Path("out").iterdir() if "srt" in options else [Path("out.json")]
    before = written.read_text(encoding="utf-8")
    assert CAPTIONS["red"] in before
    with pytest.raises(SystemExit, match="1 could not be captioned"):
        caption(f"empty.mp4 {options}")
    assert written.read_text(encoding="utf-8") == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("film.mp4 -o film.mp4", "is one of the inputs"),
        ("film.mp4 -o plain.pt", "is one of the inputs"),
        (f"--format srt -o {COLOURS}", "need a folder"),
        ("--format srt -o videos/red.mp4 videos/blue.mp4", "red.mp4 is the name of a video file"),
        ("film.mp4 -o tuned.pt", "tuned.pt is the name of a checkpoint file"),
        ("film.mp4 -o out.jsonl", "is the name of a jsonl file"),
        ("film.mp4 -o out.json --format srt", "is the name of a json file, but the output is srt"),
        ("videos --format srt", "need a folder"),
        ("videos -o all.vtt", "need a folder"),
        ("film.mp4 -o videos", "is a folder"),
        ("film.mp4 --segment 0", "--segment takes"),
        ("film.mp4 --fps 0", "--fps must be"),
    ],
)
def test_bad_options_are_refused(caption, arguments, message):
    with pytest.raises(SystemExit, match=message):
        caption(arguments)


def test_other_weights_are_refused(folder, other_clip):
    with pytest.raises(InputError, match="plain.pt: the features came from .*tiny.*, not .*other"):
        Captioner("plain.pt", other_clip)


def test_a_checkpoint_cannot_choose_what_is_opened(folder, tiny_clip, monkeypatch):
    monkeypatch.setattr(recorded, "load_weights", lambda *_: pytest.fail("it was loaded"))
    names = [tiny_clip, "hf-hub:a/b", "timm/hf-hub:a/b", "timm/local-dir:a", "ViT-B-32/vtm.pt"]
    for name in names:
        path = changed("plain.pt", lambda x, n=name: x["features"]["weights"].update(backbone=n))
        with pytest.raises(InputError, match="not built in; if you trust it.*--backbone"):
            Captioner(path)
    for digest in ("0" * 64, str(Path("vtm.pt").resolve())):
        path = changed("tuned.pt", lambda x, d=digest: x["features"]["weights"].update(digest=d))
        with pytest.raises(InputError, match="give that file with --vtm"):
            Captioner(path)
    assert is_built_in(DEFAULT_BACKBONE) and is_built_in("timm/resnet50.a1_in1k")


@pytest.mark.parametrize("entry", ["backbone", "digest", "vtm", "tuned_on"])
def test_a_misshapen_record_of_the_features_is_refused(folder, entry):
    path = changed("plain.pt", lambda extras: extras["features"]["weights"].update({entry: [7]}))
    with pytest.raises(InputError, match="is not a feature manifest"):
        Captioner(path)


def test_a_checkpoint_without_a_manifest_asks_until_an_export_records_one(caption, tiny_clip):
    bare = changed("plain.pt", lambda extras: extras.update(features=None))
    with pytest.raises(InputError, match="does not record .* --backbone"):
        Captioner(bare)
    assert caption("videos/red.mp4", bare) == CAPTIONS["red"] + "\n"
    clip4cap(f"export {bare} -o given.pt --backbone {tiny_clip} --fps 2 --max-frames 3")
    given, true = (
        Provenance.of(load_checkpoint(path)).manifest for path in ("given.pt", "plain.pt")
    )
    assert (given.weights.digest, given.sampling) == (true.weights.digest, true.sampling)


def test_a_backbone_of_another_width_is_refused(project, tiny_clip):
    with pytest.raises(InputError, match="has 16-d features but changed.pt expects 64"):
        Captioner(changed("words_best.pt", lambda extras: extras.update(features=None)), tiny_clip)


def test_tuned_weights_are_found_where_they_were_last_used(folder, tiny_clip):
    with pytest.raises(InputError, match="tuned as vtm.pt .*give that file with --vtm"):
        Captioner("tuned.pt")
    clip4cap(f"extract videos -o again --vtm vtm.pt --backbone {tiny_clip}")
    assert Captioner("tuned.pt", tiny_clip).caption("videos/red.mp4") == CAPTIONS["red"]
    Path("vtm.pt").rename("moved.pt")
    torch.save(describe_tuned(load_backbone(tiny_clip), []), "vtm.pt")
    with pytest.raises(InputError, match="vtm.pt is not that file"):
        Captioner("tuned.pt", tiny_clip)
    assert Captioner("tuned.pt", tiny_clip, "moved.pt").caption("videos/red.mp4") == CAPTIONS["red"]


def test_an_export_is_small_private_and_keeps_the_rest(folder, trained, tiny_clip):
    # Averaging parts the tied tensors.
    torch.save(average_checkpoints(["plain.pt"] * 2), "mean.pt")
    clip4cap(f"export {changed('mean.pt', lambda x: x.update(more=[1]))} -o given.pt")
    given, original = load_checkpoint("given.pt"), load_checkpoint("plain.pt")
    assert given["optim"] is None and given["clip4cap"]["more"] == [1]
    assert given["clip4cap"].keys() >= original["clip4cap"].keys()
    halved = weights("given.pt")
    torch.testing.assert_close(halved, {k: x.half() for k, x in weights("plain.pt").items()})
    tied = [x for x in halved.values() if x.shape == halved["generator.weight"].shape]
    assert len(tied) == 2 and tied[0].data_ptr() == tied[1].data_ptr()
    for path, has_paths in [("plain.pt", True), ("given.pt", False)]:
        pickled = zipfile.ZipFile(path).read("archive/data.pkl")
        texts = [x for _, x, _ in pickletools.genops(pickled) if isinstance(x, str)]
        assert any(str(trained.parent) in text for text in texts) == has_paths
    with pytest.raises(SystemExit, match="is one of the inputs"):
        clip4cap("export plain.pt -o plain.pt")


def test_an_export_carries_its_tuned_weights_and_serves_every_command(caption, tiny_clip):
    with pytest.raises(SystemExit, match="give that file with --vtm"):
        clip4cap("export tuned.pt -o given.pt")
    clip4cap(f"export tuned.pt -o first.pt --vtm vtm.pt --backbone {tiny_clip}")
    Path("vtm.pt").unlink()
    clip4cap(f"export first.pt -o given.pt --backbone {tiny_clip}")
    assert caption("videos/lime.mp4", "given.pt") == CAPTIONS["lime"] + "\n"
    assert translate("-model given.pt -src_dir tuned") == list(CAPTIONS.values())
    onmt("train", "-data tuned -train_from given.pt -save_model more -train_steps 2")
    assert translate("-model more_step_2.pt -src_dir tuned") == list(CAPTIONS.values())
    damaged = changed("given.pt", lambda x: x["image_tower"]["state_dict"]["proj"].add_(1))
    with pytest.raises(InputError, match="tuned weights in changed.pt are damaged"):
        Captioner(damaged, tiny_clip)


def test_an_export_keeps_weights_too_large_for_16_bits(folder):
    checkpoint = load_checkpoint("plain.pt")
    checkpoint["generator"]["bias"][0] = -1e6
    torch.save(checkpoint, "large.pt")
    clip4cap("export large.pt -o given.pt")
    assert weights("given.pt")["generator.bias"][0] == -1e6


def test_an_export_replaces_only_an_earlier_export(folder):
    torch.save(average_checkpoints(["plain.pt"] * 2), "mean.pt")
    for name in ("tuned.pt", "vtm.pt", "mean.pt", "plain.vocab.pt"):
        before = Path(name).read_bytes()
        with pytest.raises(SystemExit, match=f"{name} is not an earlier export"):
            clip4cap(f"export plain.pt -o {name}")
        assert Path(name).read_bytes() == before
    clip4cap("export plain.pt -o given.pt")
    clip4cap("export plain.pt -o given.pt --fp32")
    assert weights("given.pt")["generator.bias"].dtype == torch.float32


@pytest.mark.parametrize("attention", ["scaled-dot", "average"])
def test_a_stock_model_is_exported_and_captions(caption, attention):
    options = STOCK_TRANSFORMER.replace("-feat_vec_size 64", "-feat_vec_size 16")
    options += f" -self_attn_type {attention}"
    onmt("train", f"-data plain -save_model stock {options} -train_steps 60 -dropout 0")
    clip4cap("export stock_step_60.pt -o given.pt")
    assert translate("-model given.pt -src_dir plain") == list(CAPTIONS.values())
    assert caption("videos/red.mp4", "given.pt") == CAPTIONS["red"] + "\n"
