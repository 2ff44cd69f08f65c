import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.sampling import (
    choose_frames,
    first_of_each_interval,
    sample_tsn,
    thin_evenly,
)
from onmt_clip4cap.extractors.settings import Sampling


@given(st.integers(1, 500), st.integers(1, 50), st.sampled_from([1, 25, 29.97]))
def test_each_middle_is_the_frame_that_is_shown_then(n_frames, n_parts, rate):
    seconds = 3 + np.arange(n_frames) / rate
    kept = choose_frames(seconds, 3 + n_frames / rate, Sampling(frames=n_parts))
    assert len(kept) == min(n_frames, n_parts)
    if n_parts <= n_frames:
        middles = (np.arange(n_parts) + 0.5) * n_frames / n_parts
        assert ((middles - kept > -0.03) & (middles - kept < 1)).all()


def test_parts_and_rates_replace_each_other_but_do_not_mix():
    parts = Sampling(2, 5).overridden(None, None, 4)
    assert parts == Sampling(frames=4) == parts.overridden(None, None)
    assert parts.overridden(3, None) == Sampling(3)
    assert Sampling.from_dict(parts.to_dict()) == parts
    assert Sampling().to_dict() == {"frames_per_second": 1, "max_frames": 20}
    for mixed in (lambda: parts.overridden(1, None, 4), lambda: Sampling(2, frames=4)):
        with pytest.raises(InputError, match="takes the place of --fps"):
            mixed()
    with pytest.raises(InputError, match="--frames must be from 1"):
        Sampling(frames=0)


def test_thinning_picks_clip4clips_frames():
    assert thin_evenly(15, 12).tolist() == [0, 1, 2, 3, 5, 6, 7, 8, 10, 11, 12, 14]
    assert thin_evenly(30, 12).tolist() == [0, 2, 5, 7, 10, 13, 15, 18, 21, 23, 26, 29]


@given(st.integers(1, 10_000), st.integers(0, 50))
def test_thinning_spans_the_video_without_repeats(n_frames, max_frames):
    kept = thin_evenly(n_frames, max_frames)
    assert len(kept) == min(n_frames, max_frames or n_frames)
    assert (np.diff(kept) > 0).all()
    assert kept[0] == 0
    assert kept[-1] == (0 if max_frames == 1 else n_frames - 1)


@given(st.lists(st.integers(0, 3000), min_size=1, unique=True), st.sampled_from([1, 2, 5]))
def test_each_interval_with_a_frame_gives_its_first(hundredths, rate):
    hundredths = sorted(hundredths)
    firsts = {}
    for index, time in enumerate(hundredths):
        firsts.setdefault((time - hundredths[0]) * rate // 100, index)
    assert first_of_each_interval(np.array(hundredths) / 100, rate).tolist() == [*firsts.values()]


@given(st.integers(1, 100), st.integers(1, 12), st.integers(0, 2**32))
def test_tsn_gives_ordered_frames_of_the_video(n_frames, n_splits, seed):
    picked = sample_tsn(n_frames, n_splits, np.random.default_rng(seed))
    assert len(picked) == min(n_frames, n_splits)
    assert (np.diff(picked) > 0).all()
    assert 0 <= picked[0] <= picked[-1] < n_frames


def test_tsn_reaches_every_frame_of_each_split_and_no_other():
    random = np.random.default_rng(0)
    draws = np.array([sample_tsn(10, 3, random) for _ in range(200)])
    assert [set(split) for split in draws.T] == [{0, 1, 2}, {3, 4, 5}, {6, 7, 8, 9}]


@pytest.mark.parametrize("values", [(0, 20), (-1, 20), (float("nan"), 20), (1e9, 20), (1, -1)])
def test_impossible_sampling_is_refused(values):
    with pytest.raises(InputError, match="--fps|--max-frames"):
        Sampling(*values)
