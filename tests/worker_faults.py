"""Faults to plant in a decoding worker, which imports this module and calls one of them."""

import os
import pickle
import time
from pathlib import Path

import av

from onmt_clip4cap.extractors.video import frames, probing


def nothing():
    pass


def allow_29_frames():
    probing.MAX_STORED_FRAMES = 29


def take_9_gigabytes():
    probing.check_shape = lambda *_: bytes(9 << 30)


def read_slowly():
    read = frames.read_packets
    frames.read_packets = lambda *call: (time.sleep(0.08) or packet for packet in read(*call))


def on_opening_bad_mp4(fault):
    """Note this process's id beside that video, and then do what the fault does."""
    really_open = av.open

    def faulty_open(url, **options):
        if url.endswith("bad.mp4"):
            Path(url.removeprefix("file:")).with_name("pid").write_text(str(os.getpid()))
            fault()
        return really_open(url, **options)

    def plant():
        av.open = faulty_open

    plant.__name__ = fault.__name__
    return plant


@on_opening_bad_mp4
def crash_noisily():
    os.write(2, b"noise\n" * 200_000)
    os.write(2, b"the end")
    os.abort()


@on_opening_bad_mp4
def get_stuck():
    os.write(2, b"stuck here")
    time.sleep(600)


@on_opening_bad_mp4
def repeat_a_message():
    while True:
        os.write(2, b"again\n")


@on_opening_bad_mp4
def close_the_pipes():
    os.closerange(1, 99)
    time.sleep(600)


def fail_in_opening():
    av.open = lambda *_, **__: 1 / 0


def fail_in_reading_the_call():
    pickle.load = lambda *_: 1 / 0
