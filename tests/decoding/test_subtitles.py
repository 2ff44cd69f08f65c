import json
import re
import subprocess
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onmt_clip4cap.decoding.describing import Description, merge_repeats
from onmt_clip4cap.decoding.subtitles import Cue, srt_blocks, timestamp, vtt_blocks

FORMATS = {"srt": srt_blocks, "vtt": vtt_blocks}
AWKWARD = [
    "left --> right",
    "00:00:01,000 --> 00:00:02,000",
    "<i>tags</i> <font color=red> <00:01.000> 1 < 2",
    "salt & pepper &amp; &#60;",
    r"{\an8}on top {y:i} \N \h",
    "7",
    "NOTE 一只猫 القط über 🐈",
]


def run(*command):
    return subprocess.run(
        [*command, "-v", "error"], capture_output=True, check=True
    ).stdout.decode()


def as_shown(text):
    """What a player shows of the ASS text that ffmpeg makes of any subtitle."""
    text = re.sub(r"\\([{}])|\{[^}]*\}", lambda match: match[1] or "", text)
    text = re.sub(r"\\[Nnh]", " ", text)
    return text.replace("\u2060", "").translate(str.maketrans("｛｝", "{}"))


@pytest.mark.parametrize("kind", FORMATS)
def test_ffmpeg_reads_back_every_time_and_character(kind, tmp_path):
    cues = [Cue(n * 1000.25, n * 1000.25 + 2.5, text) for n, text in enumerate(AWKWARD)]
    path = tmp_path / f"a.{kind}"
    path.write_text("".join(FORMATS[kind](cues)), encoding="utf-8")
    packets = json.loads(run("ffprobe", path, "-show_packets", "-of", "json"))["packets"]
    times = [(float(packet["pts_time"]), float(packet["duration_time"])) for packet in packets]
    assert times == [(cue.start_seconds, 2.5) for cue in cues]
    lines = run("ffmpeg", "-i", path, "-f", "ass", "-").splitlines()
    texts = [line.split(",", 9)[9] for line in lines if line.startswith("Dialogue:")]
    assert list(map(as_shown, texts)) == AWKWARD


@pytest.mark.parametrize("kind", FORMATS)
@given(st.lists(st.text("a-> \n\r\u2028\x1b\0")))
def test_no_caption_adds_or_ends_a_cue(kind, captions):
    text = "".join(FORMATS[kind](Cue(n, n + 1, caption) for n, caption in enumerate(captions)))
    n_readable = sum(bool(set(caption) & set("a->")) for caption in captions)
    assert text.count("-->") == n_readable
    assert len(text.removeprefix("WEBVTT\n\n").splitlines()) == n_readable * (3 + (kind == "srt"))
    assert text.replace("\n", "").replace("\u2060", "").isprintable()


@given(st.lists(st.sampled_from("ab"), min_size=1))
def test_merging_keeps_each_moments_caption(captions):
    segments = [(n, n + 1, Description(text, n % 3 / 3)) for n, text in enumerate(captions)]
    merged = []
    for start, end, said in merge_repeats(segments):
        assert said.confidence == max(x.confidence for *_, x in segments[start:end])
        merged.append(Cue(start, end, said.caption))
    assert [caption for start, end, caption in merged for _ in range(start, end)] == captions
    assert all(a.caption != b.caption for a, b in pairwise(merged))


def test_rounding_carries_into_the_hour():
    assert timestamp(3599.9996, ",") == "01:00:00,000"
    assert timestamp(360_061.007) == "100:01:01.007"
