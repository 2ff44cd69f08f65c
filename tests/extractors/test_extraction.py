import os
import shutil
import subprocess
import time
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch

from onmt_clip4cap.cli.main import main
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.backbones import recorded
from onmt_clip4cap.extractors.backbones.loading import load_backbone
from onmt_clip4cap.extractors.backbones.tuned import describe_tuned
from onmt_clip4cap.extractors.encoder import VideoEncoder
from onmt_clip4cap.extractors.extraction import extract
from onmt_clip4cap.extractors.settings import Hardware, Sampling
from onmt_clip4cap.extractors.video.files import find_videos
from onmt_clip4cap.extractors.video.workers import VideoError
from onmt_clip4cap.features import PLACES_NAME, read_features, read_manifest

FP32 = Hardware(device="cpu", precision="fp32")


@pytest.fixture(scope="module")
def originals(tmp_path_factory, write_noise):
    folder = tmp_path_factory.mktemp("originals")
    for seed, name in enumerate(["a.mp4", "b.v2.MP4", "inner/c.avi"]):
        write_noise(folder / name, seconds=3 + seed, seed=seed)
    return folder


@pytest.fixture
def videos(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "videos")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "features"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.npy")}


def test_each_video_gets_a_file_that_stock_opennmt_reads(videos, out, tiny_clip):
    main(["extract", str(videos), "-o", str(out), "--backbone", tiny_clip, "--max-frames", "4"])
    arrays = {path.name: np.load(path) for path in out.glob("*.npy")}
    shapes = {name: array.shape for name, array in arrays.items()}
    assert shapes == {"a.npy": (3, 1, 16), "b.v2.npy": (4, 1, 16), "c.npy": (4, 1, 16)}
    assert arrays["a.npy"].dtype == np.float32
    manifest = read_manifest(out)
    assert (manifest.weights.backbone, manifest.sampling) == (tiny_clip, Sampling(1, 4))


def test_batches_that_span_videos_give_each_its_own_rows(videos, tiny_clip):
    encoder = VideoEncoder(tiny_clip, sampling=Sampling(10, 0), hardware=FP32)
    paths = list(find_videos([videos]).values())
    paths.insert(1, videos / "absent.mp4")
    outcomes = list(encoder.encode_videos(paths))
    assert [path for path, _ in outcomes] == paths
    assert isinstance(outcomes.pop(1)[1], VideoError)
    for path, features in outcomes:
        alone = encoder.encode_frames(np.stack(list(encoder.reader.frames(path))))
        np.testing.assert_allclose(features, alone, atol=1e-5)


def test_memory_does_not_hold_a_long_videos_frames(tmp_path, ffmpeg, tiny_clip):
    ffmpeg("-f", "lavfi", "-i", "testsrc=s=32x32:r=1:d=4000", tmp_path / "long.mp4")
    encoder = VideoEncoder(tiny_clip, sampling=Sampling(1, 0))
    tracemalloc.start()
    features = encoder.encode_video(tmp_path / "long.mp4")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(features) == 4000
    assert peak < 4000 * 32 * 32 * 3 / 3


def test_bad_files_are_named_and_good_ones_kept(videos, out, tiny_clip, caplog):
    (videos / "0.mp4").touch()
    (videos / "b.avi").write_text("text")
    (videos / "link.mp4").symlink_to("gone.mp4")
    (videos / "loop.mp4").symlink_to("loop.mp4")
    with pytest.raises(SystemExit, match="4 could not be extracted: 0, b, link, loop"):
        main(["extract", str(videos), "-o", str(out), "--backbone", tiny_clip])
    assert sorted(contents(out)) == ["a.npy", "b.v2.npy", "c.npy"]
    assert f"{videos / '0.mp4'}: it is empty" in caplog.text


def test_companion_files_and_loops_are_not_videos(videos):
    for name in ("._a.mp4", ".DS_Store", "notes.txt"):
        (videos / name).write_text("x")
    (videos / "inner/loop").symlink_to(videos)
    assert list(find_videos([videos, videos / "inner/../a.mp4"])) == ["a", "b.v2", "c"]


@pytest.mark.parametrize("twin", ["a.avi", "inner/a.mp4"])
def test_two_videos_with_one_id_are_refused_before_any_work(videos, out, tiny_clip, twin):
    shutil.copy(videos / "a.mp4", videos / twin)
    with pytest.raises(InputError, match="are both 'a'"):
        extract([videos], out, tiny_clip)
    assert not out.exists()


def test_missing_input_is_refused(videos, out, tmp_path):
    with pytest.raises(InputError, match="absent: there is no such file or folder"):
        extract([videos, tmp_path / "absent"], out)
    (tmp_path / "bare").mkdir()
    with pytest.raises(InputError, match="bare holds no file"):
        extract([tmp_path / "bare"], out)


def test_a_rerun_does_only_missing_damaged_and_replaced_videos(videos, out, tiny_clip, write_noise):
    write_noise(videos / "d.mp4", seed=7)
    extract([videos], out, tiny_clip)
    before = contents(out)
    (out / "a.npy").unlink()
    (out / "c.npy").write_bytes(before["c.npy"][:200])
    write_noise(videos / "d.mp4", seed=8)
    rerun = extract([videos], out, tiny_clip)
    assert (rerun.written, rerun.up_to_date) == (["a", "c", "d"], ["b.v2"])
    assert [name for name, data in contents(out).items() if data != before[name]] == ["d.npy"]


def test_a_moved_video_is_kept_and_then_redone_when_it_changes(videos, out, tiny_clip, write_noise):
    extract([videos], out, tiny_clip)
    before, moved = contents(out), videos.rename(videos.with_name("moved"))
    assert (len(extract([moved], out, tiny_clip).up_to_date), contents(out)) == (3, before)
    write_noise(moved / "a.mp4", seed=8)
    assert extract([moved], out, tiny_clip).written == ["a"]
    assert not any(b"moved" in path.read_bytes() for path in out.iterdir())


@pytest.mark.parametrize("has_places", [True, False])
def test_another_video_of_the_same_name_is_refused(
    videos, out, tmp_path, tiny_clip, write_noise, has_places
):
    extract([videos], out, tiny_clip)
    before = contents(out)
    if not has_places:  # as an earlier release left the folder
        (out / PLACES_NAME).unlink()
    for name in ("a.mp4", "d.mp4"):
        write_noise(tmp_path / "day2" / name, seed=8)
    command = ["extract", str(tmp_path / "day2"), "-o", str(out), "--backbone", tiny_clip]
    for _ in range(2):
        with pytest.raises(SystemExit, match="1 could not be extracted: a"):
            main(command)
    assert contents(out).items() > before.items()
    assert len(extract([videos], out, tiny_clip).up_to_date) == 3
    main([*command, "--overwrite"])
    assert "a.npy holds the features of another" in extract([videos], out, tiny_clip).failed["a"]


def test_ids_have_composed_accents_and_older_files_still_count(videos, out, tiny_clip, write_noise):
    video = (videos / "a.mp4").rename(videos / "cafe\u0301.mp4")
    assert extract([video], out, tiny_clip).written == ["caf\xe9"]
    (out / "caf\xe9.npy").rename(out / "cafe\u0301.npy")
    assert extract([video], out, tiny_clip).up_to_date == ["caf\xe9"]
    assert extract([write_noise(video, seed=8)], out, tiny_clip).written == ["caf\xe9"]
    assert len(contents(out)) == 1


def test_an_unreadable_folder_is_named_and_the_rest_found(videos, monkeypatch, caplog):
    (videos / "lost+found").mkdir(mode=0)
    videos.chmod(0o755)
    monkeypatch.chdir(videos)
    user = os.geteuid()
    os.seteuid(user or 65534)  # root may read anything
    try:
        assert list(find_videos(["."])) == ["a", "b.v2", "c"]
    finally:
        os.seteuid(user)
    assert "lost+found cannot be searched for videos: Permission denied" in caplog.text


def test_a_folder_takes_other_precisions_but_no_other_kind(videos, out, tiny_clip, other_clip):
    extract([videos / "a.mp4"], out, tiny_clip)
    with pytest.raises(InputError, match="from local-dir.*tiny .* cannot be mixed .*other "):
        extract([videos], out, other_clip)
    with pytest.raises(InputError, match="1 frames a second.*2 frames a second"):
        extract([videos], out, tiny_clip, sampling=Sampling(2))
    assert extract([videos], out, tiny_clip, hardware=FP32).written == ["b.v2", "c"]
    assert "float32" in read_manifest(out).precisions


def test_features_from_another_tool_are_not_overwritten(videos, out, tiny_clip):
    out.mkdir()
    np.save(out / "a.npy", np.ones((2, 16)))
    with pytest.raises(InputError, match="unknown origin"):
        extract([videos], out, tiny_clip)


def test_a_manifest_rebuilds_its_encoder(videos, out, tiny_clip):
    extract([videos], out, tiny_clip, sampling=Sampling(2, 5))
    encoder = VideoEncoder.from_manifest(read_manifest(out), backbone=tiny_clip)
    features = encoder.encode_video(videos / "a.mp4")
    np.testing.assert_allclose(features, read_features(out / "a.npy"), atol=1e-5)


def test_a_manifest_cannot_choose_a_repository(tiny_clip, monkeypatch):
    manifest = VideoEncoder(tiny_clip).manifest
    manifest = replace(manifest, weights=replace(manifest.weights, backbone="hf-hub:a/b"))
    monkeypatch.setattr(recorded, "load_weights", lambda *_: pytest.fail("it was loaded"))
    with pytest.raises(InputError, match="'hf-hub:a/b', which is not built in"):
        VideoEncoder.from_manifest(manifest)


def test_the_tasks_of_a_job_array_share_the_videos(videos, out, tiny_clip):
    command = ["extract", str(videos), "-o", str(out), "--backbone", tiny_clip, "--shard"]
    main([*command, "1/2"])
    assert sorted(contents(out)) == ["b.v2.npy"]
    main([*command, "0/2"])
    assert len(contents(out)) == 3
    with pytest.raises(SystemExit):
        main([*command, "2/2"])


@pytest.mark.slow
def test_under_torchrun_one_bad_file_stops_no_process(videos, out, tiny_clip, torchrun):
    (videos / "b.mp4").touch()  # with "c", the share of the process that ends first
    late_start = "import os, time; time.sleep(8 * (os.environ['RANK'] == '0')); "
    command = [*torchrun[:-1], late_start + torchrun[-1]]
    command += ["extract", videos, "-o", out, "--backbone", tiny_clip]
    job = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert job.returncode != 0
    assert "2 written" in job.stderr
    assert "1 written" in job.stderr
    assert sorted(contents(out)) == ["a.npy", "b.v2.npy", "c.npy"]


def test_a_killed_run_is_finished_by_the_next(videos, out, tmp_path, tiny_clip, clip4cap):
    for copy in range(20):
        shutil.copy(videos / "a.mp4", videos / f"copy{copy}.mp4")
    options = ["-o", out, "--backbone", tiny_clip, "--fps", "10", "--max-frames", "0"]
    with subprocess.Popen([*clip4cap, "extract", videos, *options]) as job:
        while job.poll() is None and not contents(out):
            time.sleep(0.01)
        job.kill()
    rerun = extract([videos], out, tiny_clip, sampling=Sampling(10, 0))
    assert rerun.written
    assert rerun.up_to_date
    for name in rerun.up_to_date + rerun.written:
        assert len(read_features(out / f"{name}.npy")) in (30, 40, 50)


def test_a_folders_manifest_gives_the_defaults(videos, out, tiny_clip, tmp_path):
    torch.save(describe_tuned(load_backbone(tiny_clip), []), tmp_path / "tuned.pt")
    main(
        f"extract {videos}/a.mp4 -o {out} --vtm {tmp_path}/tuned.pt --fps 2 --max-frames 3".split()
    )
    manifest = read_manifest(out)
    main(f"extract {videos}/inner -o {out} --max-frames 3".split())
    assert extract([videos], out).written == ["b.v2"]
    assert read_manifest(out) == manifest
    assert [len(read_features(path)) for path in out.glob("*.npy")] == [3, 3, 3]


def test_a_folders_manifest_cannot_choose_a_repository(videos, out, tiny_clip):
    extract([videos / "a.mp4"], out, tiny_clip)
    with pytest.raises(InputError, match="not built in.*--backbone"):
        extract([videos], out)
