import re
from pathlib import Path

import numpy as np
import pytest
import torch
from pycocoevalcap.cider.cider import Cider
from toy import TINY, lines, onmt, translate, weights

from onmt_clip4cap.metrics.reward import Reward, dangling_share
from onmt_clip4cap.training.checkpoints import load_checkpoint

REFERENCES = [
    ["a dog runs", "a dog runs with a ball", "the dog runs with a boy", "a brown dog runs"],
    ["a cat sleeps", "a cat is on a bed"],
    ["a man sings a song", "someone sings"],
]


def train(options):
    onmt("train", f"-data data {options}")


def n_right(model):
    return sum(map(str.__eq__, translate(f"-model {model}"), lines("val.best")))


def test_a_dangling_caption_earns_less_only_because_the_end_counts():
    captions, video = [["a dog runs", "a dog runs with a"]], np.array([0])
    whole, dangling = Reward(REFERENCES)(captions, video)
    assert whole > dangling
    whole, dangling = Reward(REFERENCES)(captions, video, has_ended=[False, False])
    assert whole < dangling


def test_the_reward_is_pycocoevalcaps_cider_with_an_end_word():
    captions = ["a dog sings", "a cat is on", ""]
    references = {i: [f"{x} EOS" for x in texts] for i, texts in enumerate(REFERENCES)}
    _, expected = Cider().compute_score(
        references, {i: [f"{x} EOS"] for i, x in enumerate(captions)}
    )
    rewards = Reward(REFERENCES)([[x] for x in captions[::-1]], np.array([2, 1, 0]))
    assert rewards[::-1] == pytest.approx(expected)


def test_the_share_of_dangling_captions():
    assert dangling_share(["a dog runs with a", "a dog runs With", "a panda", ""]) == 0.5


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_a_half_trained_model_learns_from_rewards_alone(dtype, capsys):
    train(f"{TINY} -train_steps 40 -learning_rate 0.005 -save_model half")
    options = f"-train_steps 100 -learning_rate 0.002 -report_every 10 -model_dtype {dtype}"
    train(f"-train_from half_step_40.pt -scst -seed 1 -batch_size 120 {options}")
    rewards = [float(x) for x in re.findall(r"reward \(x100\): ([\d.]+)", capsys.readouterr().err)]
    assert len(rewards) == 10
    assert rewards[-1] > 2 * rewards[0]
    assert n_right("model_step_100.pt") > n_right("half_step_40.pt")
    # Each layer must get a gradient, though sampling used its weights without one.
    before, after = weights("half_step_40.pt"), weights("model_step_100.pt")
    moved = {name: (after[name] - x).abs().max() for name, x in before.items() if x.dim() > 1}
    assert min(moved.values()) > 0.003
    # Tokens that are never drawn must not become a way to make bad samples unlikely.
    assert after["generator.bias"][:3].equal(before["generator.bias"][:3])


@pytest.mark.usefixtures("project")
def test_it_starts_a_run_of_its_own_and_resumes_bit_for_bit():
    train("-train_from words_step_50.pt -scst -train_steps 6 -save_checkpoint_steps 3")
    opt = load_checkpoint("model_step_6.pt")["opt"]
    assert (opt.captions_per_video, opt.learning_rate < 0.001) == (5, True)
    for again in ("", "-scst"):
        train(f"-train_from model_step_3.pt -save_model resumed {again}")
        expected = weights("model_step_6.pt")
        torch.testing.assert_close(weights("resumed_step_6.pt"), expected, atol=0, rtol=0)
        Path("resumed_step_6.pt").unlink()


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (TINY, "name one with -train_from"),
        ("-train_from stock_step_3.pt", "trained clip4cap model"),
        ("-train_from words_best.pt -captions_per_video 1", "2 or more"),
        ("-train_from words_step_50.pt -save_model words", "would replace"),
    ],
)
def test_what_it_cannot_do_is_refused(options, message):
    with pytest.raises(SystemExit, match=message):
        train(f"-scst {options}")
