import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from onmt_clip4cap.extractors.settings import Framing, Sampling
from onmt_clip4cap.extractors.video.blank import shows_something
from onmt_clip4cap.extractors.video.frames import FrameReader

COLOURS = st.tuples(*[st.integers(0, 255)] * 3)
READER = FrameReader(Sampling(frames=4), Framing(224, 224, "squash"), 60)


@given(COLOURS, st.sampled_from([0, 2, 10, 80]), st.sampled_from([64, 224, 720]), st.booleans())
def test_a_flat_colour_with_any_grain_is_blank(colour, grain, side, is_grey):
    noise = np.random.default_rng(sum(colour)).normal(size=(side, side, 1 if is_grey else 3))
    picture = Image.fromarray((colour + grain * noise).clip(0, 255).astype(np.uint8))
    assert not shows_something(np.asarray(picture.resize((224, 224))))


@given(COLOURS, st.integers(5, 210), st.integers(5, 210), st.sampled_from([8, 100]))
def test_one_faint_spot_is_something(colour, x, y, size):
    picture = Image.new("RGB", (224, 224), colour)
    ImageDraw.Draw(picture).ellipse([x, y, x + size, y + size], tuple(c ^ 32 for c in colour))
    assert shows_something(np.asarray(picture))


@pytest.mark.parametrize("crf", [18, 35])
@pytest.mark.parametrize(
    "source",
    [
        "color=black:640x360",
        "gradients=s=320x240:c0=0x000200:c1=0x070a0a:n=2",
        "color=gray:320x240,noise=alls=100:allf=t+u",
        "color=gray:1280x720,noise=alls=30:allf=t",
        "nullsrc=s=160x120,geq=random(1)*255:128:128",
    ],
)
def test_compressed_black_and_noise_are_blank(tmp_path, ffmpeg, source, crf):
    ffmpeg("-f", "lavfi", "-i", source, "-frames", 8, "-crf", crf, tmp_path / "a.mp4")
    assert [*map(shows_something, READER.frames(tmp_path / "a.mp4"))] == [False] * 4


def test_real_videos_show_something(shared):
    videos = sorted((shared / "data/msvd/videos").iterdir())
    assert videos and all(shows_something(x) for video in videos for x in READER.frames(video))
