import os
import select
import socket
import struct
import sys

import numpy as np
import pytest
import worker_faults
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import functional

from onmt_clip4cap.extractors.sampling import thin_evenly
from onmt_clip4cap.extractors.settings import Sampling
from onmt_clip4cap.extractors.video import frames as reading
from onmt_clip4cap.extractors.video import workers
from onmt_clip4cap.extractors.video.files import find_videos
from onmt_clip4cap.extractors.video.frames import FrameReader, Framing
from onmt_clip4cap.extractors.video.probing import Video, probe
from onmt_clip4cap.extractors.video.spans import WHOLE, Span
from onmt_clip4cap.extractors.video.workers import VideoError

RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)
H264 = ("-c:v", "libx264", "-pix_fmt", "yuv420p", "-crf", "10")
SMALL = Framing(32, 32)


def decode(path, fps=1, max_frames=0, framing=SMALL, **options):
    return np.stack(list(FrameReader(Sampling(fps, max_frames), framing, **options).frames(path)))


def middles(path, n_parts, span=WHOLE):
    return np.stack(list(FrameReader(Sampling(frames=n_parts), SMALL).frames(path, span)))


def plain(colours, height=48, width=64):
    return np.broadcast_to(np.array(colours)[:, None, None], (len(colours), height, width, 3))


def numbered(n_frames):
    """Frames whose colour spells their number in base 12."""
    return plain([(n % 12 * 20, n // 12 % 12 * 20, n // 144 * 20) for n in range(n_frames)])


def numbers(frames):
    return (np.rint(frames.mean(axis=(1, 2)) / 20) @ [1, 12, 144]).astype(int).tolist()


def assert_close(actual, expected, tolerance):
    np.testing.assert_allclose(np.asarray(actual, float), expected, rtol=0, atol=tolerance)


@pytest.fixture
def seeks(monkeypatch):
    """The key frames that were jumped to. Decoding the whole video instead adds a ``None``."""
    jumps, plan, scan = [], reading.plan_stretches, FrameReader.scan

    def planning(*arguments):
        stretches = plan(*arguments)
        jumps.extend(stretch.key_frame for stretch in stretches if stretch.key_frame)
        return stretches

    monkeypatch.setattr(reading, "plan_stretches", planning)
    monkeypatch.setattr(FrameReader, "scan", lambda *call: jumps.append(None) or scan(*call))
    return jumps


@pytest.fixture
def plant(monkeypatch):
    """Give new workers one of ``worker_faults``."""

    def install(fault):
        workers.stop_idle_workers()
        first = f"import worker_faults; worker_faults.{fault.__name__}()"
        monkeypatch.setattr(workers, "WORKER_CODE", f"{first}; {workers.WORKER_CODE}")

    yield install
    workers.stop_idle_workers()


# Which frames


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.flv", "a.h264"])
def test_the_first_frame_of_each_second_is_taken(tmp_path, write_video, name):
    video = write_video(tmp_path / name, numbered(110), *H264, rate=25)
    assert numbers(decode(video)) == [0, 25, 50, 75, 100]
    assert numbers(decode(video, max_frames=3)) == [0, 50, 100]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.flv", "a.h264"])
def test_the_middles_of_equal_parts_are_taken_from_a_video_or_a_span(tmp_path, write_video, name):
    video = write_video(tmp_path / name, numbered(80), *H264, rate=25)
    assert numbers(middles(video, 1)) == [40]
    assert numbers(middles(video, 4)) == [10, 30, 50, 70]
    assert numbers(middles(video, 3)) == [13, 40, 66]
    assert numbers(middles(video, 200)) == list(range(80))
    assert numbers(middles(video, 2, Span(0.8, 1.6))) == [25, 35]
    assert numbers(middles(video, 2, Span(2.4, 99))) == [65, 75]
    assert numbers(middles(video, 2, Span(1.01, 1.02))) == [25]
    by_rate = FrameReader(Sampling(), SMALL).frames(video, Span(0.6))
    assert numbers(np.stack(list(by_rate))) == [15, 40, 65]
    with pytest.raises(VideoError, match=f"{name}: it ends at 3.2 seconds, before the start at 5"):
        middles(video, 2, Span(5, 6))


def test_a_span_is_timed_as_a_player_times_it(tmp_path, write_video, ffmpeg):
    silent = write_video(tmp_path / "a.mkv", numbered(40), *H264)
    late = ["-itsoffset", "2", "-i", silent, "-c:v", "copy", "-c:a", "flac"]
    ffmpeg("-f", "lavfi", "-i", "sine=d=6", *late, tmp_path / "late.mkv")
    assert numbers(middles(tmp_path / "late.mkv", 1, Span(3, 4))) == [15]
    assert numbers(middles(tmp_path / "late.mkv", 1, Span(0, 1))) == [0]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", ()),
        ("a.mkv", ()),
        ("long_sound.mkv", ("-f", "lavfi", "-i", "anullsrc=d=400:r=8000", "-c:a", "flac")),
        ("fragments.mp4", ("-movflags", "frag_keyframe+empty_moov")),
        ("late.mp4", ("-output_ts_offset", "8.35")),
        ("late.mkv", ("-output_ts_offset", "8.35")),
        ("open.mp4", ("-x264-params", "open-gop=1:b-adapt=0:scenecut=0")),
    ],
)
def test_a_long_file_is_not_read_through_for_its_middles(tmp_path, write_video, name, options):
    video = write_video(tmp_path / name, numbered(1700), *options, *H264, "-g", "28", rate=5)
    skimmed, whole = probe(video, 60, n_parts=4), probe(video, 60)
    assert len(skimmed.frame_seconds) < len(whole.frame_seconds) / 3
    assert skimmed.length_seconds == whole.length_seconds
    np.testing.assert_array_equal(middles(video, 4), middles(video, 4, Span(0, 1000)))
    assert numbers(middles(video, 4)) == pytest.approx([212, 637, 1062, 1487], abs=1)


def test_a_long_matroska_file_of_untimed_frames_gives_its_middles(tmp_path, write_video):
    options = ("-c:v", "msmpeg4", "-q:v", "2")
    video = write_video(tmp_path / "a.mkv", numbered(700), *options, rate=5)
    assert numbers(middles(video, 2)) == [175, 525]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_long_file_that_is_cut_off_gives_no_middles(tmp_path, write_noise, name):
    video = write_noise(tmp_path / name, *H264, "-g", "20", "-movflags", "faststart", seconds=70)
    os.truncate(video, video.stat().st_size * 9 // 10)
    with pytest.raises(VideoError, match=r"cut off: it holds 6\d\.\d of its 70"):
        middles(video, 2)


def test_decoding_a_long_video_says_how_far_it_is(tmp_path, write_video, monkeypatch, caplog):
    video = write_video(tmp_path / "a.mp4", numbered(30), *H264)
    caplog.set_level("INFO", "onmt_clip4cap")
    decode(video)
    assert not caplog.messages
    monkeypatch.setattr(reading, "SECONDS_BETWEEN_REPORTS", 0)
    decode(video)
    assert caplog.messages == [f"a.mp4: at 0:00:0{n} of 0:00:03" for n in range(3)]


def test_other_rates_follow_the_clock(tmp_path, write_video):
    video = write_video(tmp_path / "a.mkv", numbered(60), *H264, rate=30)
    assert numbers(decode(video, fps=3)) == [0, 10, 20, 30, 40, 50]
    assert numbers(decode(video, fps=0.75)) == [0, 40]
    assert numbers(decode(video, fps=100)) == list(range(60))


def test_a_varying_frame_rate_is_sampled_by_time(tmp_path, write_video, ffmpeg):
    write_video(tmp_path / "red.mkv", plain([RED] * 120), "-c:v", "ffv1", rate=60)
    write_video(tmp_path / "blue.mkv", plain([BLUE] * 10), "-c:v", "ffv1", rate=5)
    (tmp_path / "list").write_text("file red.mkv\nfile blue.mkv\n")
    ffmpeg("-f", "concat", "-i", tmp_path / "list", "-c", "copy", tmp_path / "both.mkv")
    colours = decode(tmp_path / "both.mkv", fps=2).mean(axis=(1, 2))
    assert_close(colours, [RED] * 4 + [BLUE] * 4, 3)


@pytest.mark.parametrize(
    ("name", "n_frames", "options", "expected"),
    [
        ("short.mp4", 2, H264, [0]),
        ("one.mp4", 1, H264, [0]),
        ("no_duration.mkv", 25, (*H264, "-live", "1"), [0, 10, 20]),
        ("late.mp4", 25, (*H264, "-output_ts_offset", "8.35"), [0, 10, 20]),
        ("late.ts", 25, (*H264, "-output_ts_offset", "500.6"), [0, 10, 20]),
        ("a.gif", 25, ("-vf", "split[a][b];[a]palettegen[p];[b][p]paletteuse"), [0, 10, 20]),
    ],
)
def test_odd_timing_repeats_and_invents_nothing(
    tmp_path, write_video, name, n_frames, options, expected
):
    video = write_video(tmp_path / name, numbered(n_frames), *options)
    assert numbers(decode(video, max_frames=20)) == expected


def test_a_frame_that_lasts_for_seconds_is_taken_once(tmp_path, write_video):
    video = write_video(tmp_path / "slides.mp4", numbered(3), *H264, rate="1/4")
    assert numbers(decode(video)) == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", ()),
        ("a.mkv", ()),
        ("a.ts", ()),
        ("a.flv", ()),
        ("fragments.mp4", ("-movflags", "frag_keyframe+empty_moov")),
        ("no_index.mkv", ("-live", "1")),
        ("open.ts", ("-x264-params", "open-gop=1:b-adapt=0:scenecut=0")),
        ("h265.mp4", ("-c:v", "libx265", "-preset", "ultrafast")),
        ("late.mp4", ("-output_ts_offset", "8.35")),
        ("late.mkv", ("-output_ts_offset", "8.35")),
        ("open.mp4", ("-x264-params", "open-gop=1:b-adapt=0:scenecut=0")),
        ("open.mkv", ("-x264-params", "open-gop=1:b-adapt=0:scenecut=0")),
    ],
)
def test_seeking_gives_the_frames_that_scanning_does(tmp_path, write_video, seeks, name, options):
    video = tmp_path / name
    write_video(video, numbered(1700), *H264, "-g", "28", *options, rate="15000/1001")
    picked = [decode(video, max_frames=23, n_threads=n_threads) for n_threads in (1, 3)]
    assert len(seeks) == 2 * 22
    assert None not in seeks
    np.testing.assert_array_equal(picked, [decode(video)[thin_evenly(114, 23)]] * 2)


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 40)), min_size=1), st.integers(1, 30))
def test_stretches_hold_each_wanted_frame_once_and_never_go_back(groups, max_frames):
    is_key = np.array([key and not index for key, length in groups for index in range(length)])
    seconds = np.arange(len(is_key))
    video = Video("", seconds, np.maximum.accumulate(seconds * is_key), True, len(seconds), 0)
    wanted = thin_evenly(len(seconds), max_frames)
    first, *later = stretches = reading.plan_stretches(video, wanted)
    assert [time for stretch in stretches for time in stretch.wanted] == wanted.tolist()
    assert first.key_frame is None
    for before, stretch in zip(stretches, later, strict=False):
        assert is_key[stretch.key_frame]
        assert before.wanted[-1] < stretch.seek_to < stretch.key_frame <= stretch.wanted[0]


def test_a_recording_may_start_between_key_frames(tmp_path, write_video):
    video = write_video(tmp_path / "a.ts", numbered(200), *H264, "-g", "50", "-sc_threshold", "0")
    content = video.read_bytes()
    video.write_bytes(content[: 188 * 3] + content[188 * 12 :])
    shown = numbers(decode(video))
    assert shown == list(range(50, 200, 10))
    assert numbers(decode(video, max_frames=2)) == [50, 190]


def test_a_video_trimmed_by_an_edit_list_starts_at_the_cut(tmp_path, write_video, ffmpeg, seeks):
    whole = write_video(tmp_path / "a.mp4", numbered(400), *H264, "-g", "50", "-sc_threshold", "0")
    ffmpeg("-ss", "1.5", "-i", whole, "-c", "copy", tmp_path / "cut.mp4")
    assert numbers(decode(tmp_path / "cut.mp4")) == list(range(15, 400, 10))
    assert numbers(decode(tmp_path / "cut.mp4", max_frames=3)) == [15, 205, 395]
    assert seeks == [None, pytest.approx(18.5), pytest.approx(33.5)]


def test_thinning_spans_joined_recordings_whose_times_start_again(tmp_path, write_video):
    first = write_video(tmp_path / "a.ts", numbered(100)[:50], *H264)
    second = write_video(tmp_path / "b.ts", numbered(100)[50:], *H264)
    first.write_bytes(first.read_bytes() + second.read_bytes())
    shown = numbers(decode(first))
    assert shown == list(range(0, 100, 10))
    assert numbers(decode(first, max_frames=2)) == [0, 90]


def test_the_frame_size_may_change_on_the_way(tmp_path, write_video):
    first = write_video(tmp_path / "a.h264", plain([RED] * 50), *H264, rate=25)
    second = write_video(tmp_path / "b.h264", plain([BLUE] * 50, 96, 32), *H264, rate=25)
    first.write_bytes(first.read_bytes() + second.read_bytes())
    assert_close(decode(first).mean(axis=(1, 2)), [RED, RED, BLUE, BLUE], 5)


# What they look like


def quadrants(height=48, width=96):
    return np.array([[RED, GREEN], [BLUE, WHITE]]).repeat(height // 2, 0).repeat(width // 2, 1)


def set_display_matrix(video, matrix):
    content = bytearray(video.read_bytes())
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, *(x << 16 for x in matrix))
    video.write_bytes(content)


@pytest.mark.parametrize("quarter_turns", range(4))
def test_a_rotation_tag_turns_the_picture(tmp_path, write_video, quarter_turns):
    video = write_video(tmp_path / "a.mp4", [quadrants()], *H264)
    cos, sin = [(1, 0), (0, 1), (-1, 0), (0, -1)][quarter_turns]
    set_display_matrix(video, (cos, sin, 0, -sin, cos))
    [frame] = decode(video, framing=Framing(32, 32, "longest"))
    upright = np.rot90(frame, quarter_turns)  # the tag turns clockwise, and this turns back
    assert_close(upright[12:20:7, 4:32:23], [[RED, GREEN], [BLUE, WHITE]], 12)
    assert not upright[:7].any()


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((-1, 0, 0, 0, 1), [[GREEN, RED], [WHITE, BLUE]]),
        ((1, 0, 0, 0, -1), [[BLUE, WHITE], [RED, GREEN]]),
        ((0, 1, 0, 1, 0), [[RED, BLUE], [GREEN, WHITE]]),
    ],
)
def test_a_tag_can_mirror_the_picture(tmp_path, write_video, matrix, shown):
    video = write_video(tmp_path / "a.mp4", [quadrants()], *H264)
    set_display_matrix(video, matrix)
    [frame] = decode(video, framing=Framing(32, 32, "squash"))
    assert_close(frame[4::23, 4::23], shown, 12)


def test_pixels_that_are_not_square_are_stretched(tmp_path, write_video):
    stripes = np.array([[RED, GREEN, BLUE]]).repeat(48, 0).repeat(16, 1)
    video = write_video(tmp_path / "a.mp4", [stripes], *H264, "-vf", "setsar=3")
    assert_close(decode(video)[0, 16, [4, 16, 27]], [GREEN] * 3, 12)


@pytest.mark.parametrize(("height", "width"), [(90, 161), (161, 90), (20, 27), (32, 32)])
@pytest.mark.parametrize("resize_to", [32, 37])
def test_resizing_and_cropping_are_torchvisions(tmp_path, write_video, height, width, resize_to):
    blocks = np.random.default_rng(0).integers(40, 216, size=(9, 9, 3), dtype=np.uint8)
    picture = Image.fromarray(blocks).resize((width, height), Image.Resampling.NEAREST)
    video = write_video(tmp_path / "a.mkv", [picture], "-c:v", "ffv1")
    resized = functional.resize(picture, resize_to, functional.InterpolationMode.BICUBIC)
    expected = np.asarray(functional.center_crop(resized, 32), float)
    assert np.abs(decode(video, framing=Framing(32, resize_to))[0] - expected).mean() < 1.2


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv420p10le"])
@pytest.mark.parametrize("value_range", ["tv", "pc"])
@pytest.mark.parametrize("matrix", ["bt709", "smpte170m"])
def test_colour_tags_are_followed(tmp_path, write_video, pixel_format, value_range, matrix):
    colours = [(200, 40, 60), (30, 190, 50), (25, 25, 25), (235, 235, 235)]
    conversion = f"scale=out_color_matrix={matrix}:out_range={value_range},format={pixel_format}"
    options = ("-vf", conversion, "-colorspace", matrix, "-color_range", value_range)
    video = write_video(tmp_path / "a.mkv", plain(colours), "-c:v", "ffv1", *options, rate=1)
    assert_close(decode(video).mean(axis=(1, 2)), colours, 5)


@pytest.mark.parametrize("number", [0, 3, 8, 10, 14])
def test_reserved_and_rare_colour_tags_do_not_stop_decoding(tmp_path, write_video, number):
    tags = f"colour_primaries={number}:transfer_characteristics={number}"
    tags += f":matrix_coefficients={number}"
    video = write_video(
        tmp_path / "a.mp4", plain([(128,) * 3]), *H264, "-bsf:v", f"h264_metadata={tags}"
    )
    assert_close(decode(video).mean(axis=(1, 2)), [(128,) * 3], 4)


@pytest.mark.parametrize(
    ("transfer", "signals"),
    [
        # ITU-R BT.2408's levels for black, an 18% grey card (26 nits) and white (203 nits).
        ("smpte2084", [(0, 0, 0), (0.38,) * 3, (0.58,) * 3, (0.532, 0.327, 0.220)]),
        ("arib-std-b67", [(0, 0, 0), (0.38,) * 3, (0.75,) * 3, (0.708, 0.267, 0.130)]),
    ],
)
def test_hdr_looks_as_on_an_ordinary_screen(tmp_path, write_video, transfer, signals):
    """The fourth colour is BT.709's red, at the brightness that it has beside that white."""
    conversion = (
        "scale=out_color_matrix=bt2020,format=yuv420p10le,"
        f"setparams=colorspace=bt2020nc:color_primaries=bt2020:color_trc={transfer}"
    )
    tags = ("-colorspace", "bt2020nc", "-color_primaries", "bt2020", "-color_trc", transfer)
    frames = plain(np.rint(np.array(signals) * 255))
    video = write_video(
        tmp_path / "a.mkv", frames, "-c:v", "ffv1", "-vf", conversion, *tags, rate=1
    )
    black, grey, white, red = decode(video).mean(axis=(1, 2))
    assert_close([black, grey, white], [(0,) * 3, (108,) * 3, (241,) * 3], 4)
    assert red[0] > 200
    assert red[1:].max() < 30


# Files that cannot be used


def test_each_bad_file_is_named_with_its_reason(tmp_path, write_video, ffmpeg):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.avi").write_text("not a video\n" * 100)
    os.mkfifo(tmp_path / "pipe.mp4")
    ffmpeg("-f", "lavfi", "-i", "sine=d=1", tmp_path / "audio.mp4")
    cover = write_video(tmp_path / "cover.png", plain([RED]))
    with_cover = ("-i", cover, "-map", "0", "-map", "1", "-c", "copy", "-disposition:v")
    ffmpeg("-i", tmp_path / "audio.mp4", *with_cover, "attached_pic", tmp_path / "song.mp4")
    write_video(tmp_path / "thread.mp4", plain([RED], 2, 400), *H264)
    (tmp_path / "huge.y4m").write_bytes(b"YUV4MPEG2 W9000 H9000 F1:1 Cmono\nFRAME\n")
    os.truncate(tmp_path / "huge.y4m", 9000 * 9000 + 39)
    reasons = {
        "empty.mp4": "is empty",
        "text.avi": "not a video",
        "pipe.mp4": "not a regular file",
        "absent.mp4": "no such file",
        "audio.mp4": "no video stream",
        "song.mp4": "no video stream",
        "thread.mp4": "100 times the other",
        "huge.y4m": "more than 67,108,864 pixels",
    }
    for name, reason in reasons.items():
        with pytest.raises(VideoError, match=f"{name}: .*{reason}"):
            decode(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("a.mp4", ("-movflags", "faststart"), r"cut off: it holds 6\.\d of its 10\.0 seconds"),
        ("a.mkv", (), r"cut off: it holds 6\.\d of its 10\.0 seconds"),
        ("a.avi", (), r"cut off: it holds 6\.\d of its 10\.0 seconds"),
        ("index_last.mp4", (), "cut off"),
    ],
)
def test_a_cut_file_reports_its_shortfall(tmp_path, write_noise, name, options, reason):
    video = write_noise(tmp_path / name, *H264, *options, seconds=10)
    os.truncate(video, video.stat().st_size * 2 // 3)
    with pytest.raises(VideoError, match=reason):
        decode(video, max_frames=20)


def test_a_download_that_ends_in_zeros_is_damaged(tmp_path, write_noise):
    video = write_noise(tmp_path / "a.mp4", *H264, "-movflags", "faststart", seconds=10)
    size = video.stat().st_size
    os.truncate(video, size // 2)
    os.truncate(video, size)
    with pytest.raises(VideoError, match=r"damaged: [56] of its 10 sampled frames"):
        decode(video, max_frames=20)
    for n_parts in (1, 2, 4):
        with pytest.raises(VideoError, match="damaged"):
            middles(video, n_parts, Span(4))


def test_seeking_into_a_damaged_stretch_repeats_no_frame(tmp_path, write_noise, seeks):
    video = write_noise(tmp_path / "a.mp4", *H264, "-g", "10", seconds=40)
    content = bytearray(video.read_bytes())
    quarter = len(content) // 4
    content[quarter : 3 * quarter] = bytes(2 * quarter)
    video.write_bytes(content)
    with pytest.raises(VideoError, match="damaged"):
        decode(video, max_frames=5)
    assert seeks[0]
    with pytest.raises(VideoError, match="damaged: 2 of its 4"):
        middles(video, 4)


def test_sound_that_outlasts_the_picture_is_no_shortfall(tmp_path, write_noise):
    video = write_noise(tmp_path / "a.mkv", "-f", "lavfi", "-i", "sine=d=9", *H264, "-c:a", "aac")
    assert len(decode(video)) == 3


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile real.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nreal.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_does_not_open_the_file_that_it_names(tmp_path, write_noise, text):
    write_noise(tmp_path / "real.ts")
    (tmp_path / "list.mp4").write_text(text)
    with pytest.raises(VideoError, match="playlist|not a video"):
        decode(tmp_path / "list.mp4")


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile 'http://ADDRESS/a.ts'\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nhttp://ADDRESS/a.ts\n#EXT-X-ENDLIST\n",
    ],
)
@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8"])
def test_a_playlist_opens_no_address(tmp_path, text, name):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        (tmp_path / name).write_text(text.replace("ADDRESS", address))
        with pytest.raises(VideoError, match="playlist|not a video"):
            decode(tmp_path / name, timeout_seconds=20)
        assert not select.select([server], [], [], 0)[0]


def test_decoding_writes_nothing_and_runs_nothing_from_the_folder(
    tmp_path, write_noise, plant, monkeypatch
):
    video = write_noise(tmp_path / "a.mp4")
    (tmp_path / "av.py").write_text("open('ran', 'w')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])
    for name in ("HOME", "TMPDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    plant(worker_faults.nothing)
    assert len(decode(video)) == 3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.mp4", "av.py"]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (worker_faults.allow_29_frames, "more than 29 frames"),
        (worker_faults.take_9_gigabytes, "more than 8 GB of memory"),
    ],
)
def test_a_video_past_a_limit_is_refused(tmp_path, write_noise, plant, fault, reason):
    plant(fault)
    with pytest.raises(VideoError, match=reason):
        decode(write_noise(tmp_path / "a.mp4"))


def test_limits_hold_for_frames_later_in_the_video(tmp_path, write_video):
    video = write_video(tmp_path / "a.h264", plain([RED] * 250), *H264, rate=25)
    thread = write_video(tmp_path / "b.h264", plain([BLUE] * 25, 2, 400), *H264, rate=25)
    video.write_bytes(video.read_bytes() + thread.read_bytes())
    with pytest.raises(VideoError, match="100 times the other"):
        decode(video)


def test_a_long_way_to_a_frame_is_no_stall(tmp_path, write_video, plant):
    video = write_video(tmp_path / "a.mp4", numbered(41), *H264, "-bf", "0", "-sc_threshold", "0")
    plant(worker_faults.read_slowly)
    probe(video, timeout_seconds=60)  # starts the worker
    assert numbers(decode(video, max_frames=2, timeout_seconds=2)) == [0, 40]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
def test_a_file_with_changed_bytes_gives_a_few_frames_or_a_reason(tmp_path, write_noise, name):
    video = write_noise(tmp_path / name, *H264, "-g", "20", seconds=10)
    content, random = np.fromfile(video, np.uint8), np.random.default_rng(0)
    for n_changes in (1, 3, 10, 30, 100, 300, 1000, 3000):
        changed = content.copy()
        changed[random.integers(len(content), size=n_changes)] = random.integers(
            256, size=n_changes
        )
        changed.tofile(video)
        try:
            assert 1 <= len(decode(video, max_frames=3)) <= 3
        except VideoError as error:
            assert "crashed" not in str(error)


@pytest.mark.parametrize(
    "name",
    ["\udcff.mp4", "a b.mp4", 'it\'s "x".mp4', "%03d.mp4", "pipe:0.mp4", "-y.mp4", "é[1];\n.MP4"],
)
def test_a_name_is_only_ever_a_file_name(tmp_path, write_video, monkeypatch, name):
    write_video(tmp_path / "a.mp4", numbered(15), *H264).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert numbers(decode(name)) == [0, 10]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (worker_faults.crash_noisily, "crashed: .*the end$"),
        (worker_faults.get_stuck, "nothing for 2 seconds.*stuck here"),
        (worker_faults.repeat_a_message, "nothing for 2 seconds.*again"),
        (worker_faults.close_the_pipes, "crashed: it gave no reason"),
    ],
)
def test_a_faulty_ffmpeg_loses_one_video(tmp_path, write_noise, plant, fault, message):
    good, bad = write_noise(tmp_path / "good.mp4"), write_noise(tmp_path / "bad.mp4")
    plant(fault)
    assert len(decode(good)) == 3
    with pytest.raises(VideoError, match=f"bad.mp4: FFmpeg .*{message}"):
        decode(bad, timeout_seconds=2)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)
    assert len(decode(good)) == 3


@pytest.mark.parametrize(
    "broken", [worker_faults.fail_in_opening, worker_faults.fail_in_reading_the_call]
)
def test_an_exception_in_a_worker_gives_its_message(tmp_path, write_noise, plant, broken):
    plant(broken)
    with pytest.raises(VideoError, match="a.mp4: .*ZeroDivisionError: division by zero"):
        decode(write_noise(tmp_path / "a.mp4"))


def test_every_public_sample_is_decoded_or_refused(shared):
    counts, refused = {}, {}
    for video_id, path in find_videos([shared / "data/video-formats"]).items():
        try:
            counts[video_id] = len(decode(path, max_frames=20))
        except VideoError as error:
            refused[video_id] = str(error).rpartition(": ")[2]
    assert refused == {"input_audio_only_10sec": "it has no video stream"}
    expected = {"nasa_13013": 13, "no_duration": 5, "pigs_in_a_polka": 3, "test_non_zero_start": 1}
    assert expected.items() <= counts.items()
