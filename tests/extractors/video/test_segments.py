import math
import tracemalloc

import numpy as np
import pytest

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.settings import Framing, Sampling
from onmt_clip4cap.extractors.video.frames import FrameReader
from onmt_clip4cap.extractors.video.segments import MAX_FRAMES_HELD, decode_segments
from onmt_clip4cap.extractors.video.workers import VideoError

DECODER = FrameReader(Sampling(1, 4), Framing(32, 32))


def spans(path, length):
    return [pytest.approx(x[:2], abs=0.002) for x in decode_segments(path, DECODER, length)]


@pytest.mark.parametrize("rate", [10, "30000/1001"])
def test_each_segment_gives_the_middles_of_its_own_parts(write_video, tmp_path, rate):
    per_second = 10 if rate == 10 else 30
    greys = np.arange(8 * per_second) * (30 // per_second)
    frames = np.broadcast_to(greys[:, None, None, None], (len(greys), 32, 32, 3))
    video = write_video(tmp_path / "a.mkv", frames, "-c:v", "ffv1", rate=rate)
    reader = FrameReader(Sampling(frames=2), Framing(32, 32))
    seen = [x.frames.mean(axis=(1, 2, 3)) for x in decode_segments(video, reader, 4)]
    np.testing.assert_allclose(seen, [[30, 90], [150, 210]], atol=1)


def shots(*seconds):
    """Ten frames a second of patterns that drift, a new one for each shot."""
    frames = []
    for seed, length in enumerate(seconds):
        blocks = np.random.default_rng(seed).integers(256, size=(4, 4, 3))
        picture = blocks.repeat(16, axis=0).repeat(16, axis=1)
        frames += [np.roll(picture, n, axis=1) for n in range(round(10 * length))]
    return frames


@pytest.mark.parametrize(
    ("length", "bounds"),
    [
        (4, [0, 4, 8, 10.3]),
        (5, [0, 5, 10.3]),  # the rest is too short to read
        (2.5, [0, 2.5, 5, 7.5, 10.3]),
        (0.7, [*(0.7 * n for n in range(15)), 10.3]),
        (math.inf, [0, 10.3]),
    ],
)
def test_fixed_segments_cover_the_video(length, bounds, write_video, tmp_path):
    path = write_video(tmp_path / "a.mp4", shots(10.3))
    assert spans(path, length) == list(zip(bounds, bounds[1:], strict=False))


@pytest.mark.parametrize("length", [6, "scenes"])
def test_a_segment_has_the_frames_of_that_piece_as_a_video(length, write_video, tmp_path):
    frames, lossless = shots(6, 6), ["-c:v", "ffv1"]
    whole = write_video(tmp_path / "whole.mkv", frames, *lossless)
    piece = write_video(tmp_path / "piece.mkv", frames[60:], *lossless)
    _, second = decode_segments(whole, DECODER, length)
    np.testing.assert_array_equal(second.frames, list(DECODER.frames(piece)))


def test_scenes_end_at_cuts_or_after_half_a_minute(write_video, tmp_path):
    path = write_video(tmp_path / "a.mp4", shots(2.4, 0.4, 3, 33, 0.4))
    assert spans(path, "scenes") == [(0, 2.4), (2.4, 5.8), (5.8, 35.8), (35.8, 39.2)]


def test_times_are_those_of_a_player(write_video, ffmpeg, tmp_path):
    video = write_video(tmp_path / "a.mkv", shots(4))
    ffmpeg("-i", video, "-output_ts_offset", 100, tmp_path / "late.mkv")
    assert spans(tmp_path / "late.mkv", 2) == [(0, 2), (2, 4)]
    sound = ["-f", "lavfi", "-i", "sine=d=7", "-c:a", "pcm_s16le", "-c:v", "copy"]
    ffmpeg("-itsoffset", 3, "-i", video, *sound, tmp_path / "after_sound.mkv")
    assert spans(tmp_path / "after_sound.mkv", 2) == [(3, 5), (5, 7)]


def test_a_still_picture_lasts_until_the_next(write_video, tmp_path):
    path = write_video(tmp_path / "slides.mkv", shots(0.1, 0.1), "-c:v", "ffv1", rate="1/17")
    assert spans(path, 5) == [(0, 17), (17, 34)]


@pytest.mark.parametrize("length", [5, "scenes"])
def test_one_frame_is_one_segment(length, write_video, tmp_path):
    assert spans(write_video(tmp_path / "a.mp4", shots(0.1)), length) == [(0, 0.1)]


@pytest.mark.parametrize("length", [10, "scenes", math.inf])
def test_memory_does_not_hold_the_video(length, ffmpeg, tmp_path):
    ffmpeg("-f", "lavfi", "-i", "testsrc=s=32x32:r=1:d=1000", tmp_path / "long.mp4")
    tracemalloc.start()
    reader = FrameReader(Sampling(1, 4), Framing(96, 96))
    assert (
        max(x.end_seconds for x in decode_segments(tmp_path / "long.mp4", reader, length)) == 1000
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * MAX_FRAMES_HELD * 96 * 96 * 3


def test_bad_lengths_and_videos_are_refused(tmp_path):
    for length in (0, -1, math.nan, "shots"):
        with pytest.raises(InputError, match="--segment takes"):
            spans(tmp_path / "a.mp4", length)
    with pytest.raises(VideoError, match="a.mp4: there is no such file"):
        spans(tmp_path / "a.mp4", 5)
