import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.sampling import first_of_each_interval, sample_tsn, thin_evenly
from onmt_clip4cap.extractors.settings import Sampling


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
