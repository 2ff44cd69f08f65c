import itertools
import random

import numpy as np
import pytest

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.metrics.bootstrap import Bootstrap
from onmt_clip4cap.metrics.scoring import Scorer


def corpus(n_videos, seed=0):
    """References, and a way to make a system that keeps each word of one with some chance."""
    chance = random.Random(seed)
    words = [f"w{number}" for number in range(30)]
    references = {
        f"v{video}": [" ".join(chance.choices(words, k=chance.randint(5, 12))) for _ in range(3)]
        for video in range(n_videos)
    }

    def system(accuracy):
        return {
            video: " ".join(word for word in captions[0].split() if chance.random() < accuracy)
            for video, captions in references.items()
        }

    return references, system


def bootstrap_of(references, metrics=("bleu", "rouge", "cider"), n_resamples=2000, **systems):
    scorer = Scorer(references, metrics)
    return Bootstrap({name: scorer.score(each) for name, each in systems.items()}, n_resamples)


def bleu_of(references, hypotheses, videos):
    scorer = Scorer({str(n): references[video] for n, video in enumerate(videos)}, ["bleu"])
    scores = scorer.score({str(n): hypotheses[video] for n, video in enumerate(videos)})
    return scores.overall["Bleu_4"]


def test_bleu_interval_is_that_of_scoring_each_resample_afresh():
    references, system = corpus(25)
    ours = system(0.7)
    chance = random.Random(1)
    slow = [bleu_of(references, ours, chance.choices(list(ours), k=25)) for _ in range(400)]
    value, low, high = bootstrap_of(references, ours=ours).interval("ours", "Bleu_4")
    assert value == bleu_of(references, ours, list(ours))
    assert [low, high] == pytest.approx(np.quantile(slow, [0.025, 0.975]), abs=0.02)
    mean = Scorer(references).score(ours).by_key["Bleu_4"].each.mean()
    assert abs(mean - value) > 0.04  # so averaging the videos' own BLEU would have been noticed


def test_interval_of_a_mean_is_about_two_standard_errors():
    references, system = corpus(400)
    scores = Scorer(references).score(system(0.7))
    value, low, high = Bootstrap({"ours": scores}).interval("ours", "CIDEr")
    error = 1.96 * scores.by_key["CIDEr"].each.std() / 20
    assert [value - low, high - value] == pytest.approx([error, error], rel=0.1)


def test_p_value_is_that_of_trying_every_trade():
    references, system = corpus(6, seed=3)
    pair, videos = (system(0.85), system(0.7)), list(references)

    def gap(trades):
        sides = [
            {video: pair[side ^ trade][video] for video, trade in zip(videos, trades, strict=True)}
            for side in (0, 1)
        ]
        return abs(bleu_of(references, sides[0], videos) - bleu_of(references, sides[1], videos))

    gaps = np.array([gap(trades) for trades in itertools.product((0, 1), repeat=6)])
    bootstrap = bootstrap_of(references, n_resamples=20000, a=pair[0], b=pair[1])
    exact = (gaps >= gaps[0] - 1e-12).mean()
    assert bootstrap.difference("a", "b", "Bleu_4").p_value == pytest.approx(exact, abs=0.01)


def test_two_videos_prove_nothing():
    references, system = corpus(2)
    bootstrap = bootstrap_of(references, good=system(1), bad=system(0.3))
    assert bootstrap.difference("good", "bad", "CIDEr").p_value > 0.4


@pytest.mark.parametrize("key", ["Bleu_4", "ROUGE_L", "CIDEr"])
def test_differences_are_paired_and_symmetric(key):
    references, system = corpus(200)
    base = system(0.6)
    better = base | dict(list(system(1).items())[:12])
    bootstrap = bootstrap_of(references, base=base, same=base, better=better)
    assert bootstrap.difference("same", "base", key) == pytest.approx((0, 0, 0, 1))
    gain, low, high, p_value = bootstrap.difference("better", "base", key)
    assert bootstrap.interval("better", key).low < bootstrap.interval("base", key).high
    assert 0 < low < gain < high and 0 < p_value < 0.01
    backwards = bootstrap.difference("base", "better", key)
    assert backwards == pytest.approx((-gain, -high, -low, p_value))


def test_figures_depend_on_neither_other_systems_nor_video_order():
    references, system = corpus(50)
    ours = system(0.7)
    alone = bootstrap_of(references, ours=ours)
    reordered = bootstrap_of(dict(reversed(references.items())), other=system(0.5), ours=ours)
    assert alone.interval("ours", "Bleu_4") == pytest.approx(reordered.interval("ours", "Bleu_4"))


def test_systems_scored_on_other_videos_are_refused():
    (few, few_system), (many, many_system) = corpus(3), corpus(4)
    systems = {"a": Scorer(few).score(few_system(1)), "b": Scorer(many).score(many_system(1))}
    with pytest.raises(InputError, match="videos in b are not in a: v3"):
        Bootstrap(systems)


@pytest.mark.parametrize(
    "metrics", ["bleu,rouge,cider", pytest.param("meteor", marks=pytest.mark.slow)]
)
def test_counts_give_back_each_videos_score_and_the_overall_one(metrics):
    pairs = [
        ("a man is running", "a man is running"),
        ("the kids ran to an automobile", "some children are running towards a car"),
        ("a woman is cooking a lot of food", "a lady cooks much food in the kitchen"),
        ("", "a dog barks"),
        ("zebra", "a dog barks"),
    ]
    with Scorer({f"v{n}": [pair[1]] for n, pair in enumerate(pairs)}, metrics) as scorer:
        scores = scorer.score({f"v{n}": pair[0] for n, pair in enumerate(pairs)})
    for overall, each, counts, from_counts in scores.by_key.values():
        assert from_counts(counts) == pytest.approx(each)
        assert from_counts(counts.sum(axis=1, keepdims=True)) == pytest.approx([overall])
