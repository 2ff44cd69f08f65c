"""The parts of video-text matching, each against a plainer route to the same answer."""

import math
import sys
import threading
from contextlib import closing

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pretrained_files import TINY_CLIP, write_clip, write_siglip
from torch.nn.functional import normalize

from onmt_clip4cap.compute.processes import Process
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.backbones.loading import load_backbone
from onmt_clip4cap.extractors.backbones.text_tower import load_tokenizer
from onmt_clip4cap.extractors.vtm import retrieval
from onmt_clip4cap.extractors.vtm.batches import BATCHES_AHEAD, Batches, PairBatch
from onmt_clip4cap.extractors.vtm.captioned import CaptionedVideo
from onmt_clip4cap.extractors.vtm.loss import matching_loss, mean_pool
from onmt_clip4cap.extractors.vtm.matcher import Matcher
from onmt_clip4cap.extractors.vtm.retrieval import score_retrieval
from onmt_clip4cap.extractors.vtm.settings import Recipe
from onmt_clip4cap.extractors.vtm.updates import MatcherUpdater, rate_factor


@pytest.fixture
def matcher(tiny_clip):
    return Matcher(load_backbone(tiny_clip), torch.device("cpu"), torch.float32)


@pytest.fixture
def batch(matcher):
    torch.manual_seed(0)
    n_frames = torch.tensor([3, 1, 3, 2, 3, 3, 3, 3])
    frames = torch.randint(256, (int(n_frames.sum()), 32, 32, 3), dtype=torch.uint8)
    tokens = matcher.tokenize([f"{'a long ' * index}film {index}" for index in range(8)])
    return PairBatch(frames, n_frames, tokens, torch.tensor([0, 1, 2, 0, 3, 4, 5, 6]))


def test_pooling_weighs_frames_alike_whatever_their_length():
    frames = torch.tensor([[100.0, 0.0], [0.0, 1.0], [0.0, -5.0]])
    expected = torch.tensor([[0.5**0.5, 0.5**0.5], [0.0, -1.0]])
    torch.testing.assert_close(mean_pool(frames, torch.tensor([2, 1])), expected)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=6))
def test_the_loss_is_the_papers_without_negatives_from_the_same_video(ids):
    torch.manual_seed(len(ids))
    videos, captions = normalize(torch.randn(2, len(ids), 4), dim=-1)
    exp = [[math.exp(7 * float(video @ caption)) for caption in captions] for video in videos]
    expected = 0
    for i in range(len(ids)):
        candidates = [j for j in range(len(ids)) if j == i or ids[j] != ids[i]]
        expected -= math.log(exp[i][i] / sum(exp[i][j] for j in candidates)) / len(ids)
        expected -= math.log(exp[i][i] / sum(exp[j][i] for j in candidates)) / len(ids)
    loss = matching_loss(videos, captions, torch.tensor(7.0), torch.tensor(ids))
    assert loss.item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("micro_batch", [1, 5, 100])
def test_cached_gradients_equal_those_of_open_clip_on_the_whole_batch(matcher, batch, micro_batch):
    clip, backbone = matcher.clip, matcher.backbone
    pixels = (batch.frames / 255 - torch.tensor(backbone.mean)) / torch.tensor(backbone.std)
    videos = mean_pool(clip.encode_image(pixels.permute(0, 3, 1, 2)), batch.n_frames)
    captions = clip.encode_text(batch.tokens, normalize=True)
    whole = matching_loss(videos, captions, clip.logit_scale.exp(), batch.videos)
    matcher.micro_batch = micro_batch
    weights = list(clip.parameters())
    expected = torch.autograd.grad(whole, weights)
    actual = torch.autograd.grad(matcher(batch), weights)
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)


def test_micro_batches_hold_far_fewer_activations(matcher, batch):
    def held_values(micro_batch):
        matcher.micro_batch, sizes = micro_batch, []

        def note(tensor):
            if tensor.grad_fn is not None:
                sizes.append(tensor.numel())
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            matcher(batch)
        return sum(sizes)

    assert held_values(2) < held_values(100) / 4


def test_an_update_trains_both_towers_but_not_what_is_frozen(matcher, batch):
    matcher.freeze(n_blocks=1)
    matcher.clip.logit_scale.data.fill_(5.0)
    before = {name: weight.clone() for name, weight in matcher.clip.state_dict().items()}
    MatcherUpdater(matcher).update(batch, learning_rate=1e-3)
    after = matcher.clip.state_dict()
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    trained = ("resblocks.1.", "ln_post", "visual.proj", "ln_final", "text_proj", "logit_scale")
    assert changed == {name for name in before if any(part in name for part in trained)}
    assert after["logit_scale"].exp().item() == pytest.approx(100)


def frozen_weights(name, n_blocks):
    matcher = Matcher(load_backbone(name), torch.device("cpu"), torch.float32)
    matcher.freeze(n_blocks)
    return {name for name, weight in matcher.clip.named_parameters() if not weight.requires_grad}


def test_siglips_embeddings_are_frozen(tmp_path):
    assert frozen_weights(write_siglip(tmp_path / "siglip", []), n_blocks=0) == {
        "logit_bias",
        "text.positional_embedding",
        "text.token_embedding.weight",
        "visual.trunk.cls_token",
        "visual.trunk.patch_embed.proj.bias",
        "visual.trunk.patch_embed.proj.weight",
        "visual.trunk.pos_embed",
    }


@pytest.mark.parametrize(
    ("vision", "expected"),
    [
        ({"layers": [1] * 4, "width": 8}, {"conv1", "conv2", "conv3", "bn", "layer1.0"}),
        ({"timm_model_name": "test_convnext"}, {"trunk.stem", "trunk.stages.0.blocks.0"}),
    ],
)
def test_a_convolutional_tower_freezes_its_stem_and_first_block(tmp_path, vision, expected):
    config = {**TINY_CLIP, "vision_cfg": {"image_size": 32, **vision}}
    frozen = frozen_weights(write_clip(tmp_path / "clip", 0, config), n_blocks=1)
    frozen = {name.removeprefix("visual.") for name in frozen if name.startswith("visual.")}
    parts = {next(filter(name.startswith, expected), name) for name in frozen}
    assert parts == expected


def test_siglip_cleans_cuts_and_pads_captions_without_transformers(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    tokenize = load_tokenizer(write_siglip(tmp_path / "siglip", ["a", "dog"]))
    assert tokenize(["A dog, barking!", "a dog " * 9]).tolist() == [
        [3, 4, 0, 1, 2, 2, 2, 2],
        [3, 4, 3, 4, 3, 4, 3, 1],
    ]
    with pytest.raises(InputError, match="tokenizer needs: pip install transformers"):
        load_tokenizer("ViT-L-14-CLIPA/datacomp1b")


def test_the_rate_warms_up_and_decays_and_is_never_zero():
    factors = [rate_factor(step, 100) for step in range(100)]
    assert factors[:10] == pytest.approx(np.arange(1, 11) / 10)
    assert factors[10:] == sorted(factors[10:], reverse=True)
    assert 0 < factors[-1] < 0.001
    assert rate_factor(0, 1) == 1


def draw(step, rank=0, world_size=1, **recipe):
    """Draw from 6 videos with 4 captions each, where a frame or a caption is its own number."""
    videos = [CaptionedVideo(None, tuple(range(4 * n, 4 * n + 4))) for n in range(6)]
    cache = [np.arange(9) + 100 * n for n in range(6)]
    recipe = Recipe(**{"batch_size": 24, **recipe})
    return Batches(videos, cache, torch.tensor, recipe, Process(rank, world_size))[step]


def test_each_epoch_has_every_pair_once_in_a_new_order_with_new_frames():
    first, second = draw(0), draw(1)
    assert sorted(first.tokens.tolist()) == sorted(second.tokens.tolist()) == list(range(24))
    assert first.tokens.tolist() != second.tokens.tolist()
    by_caption = [epoch.frames.view(24, 3)[epoch.tokens.argsort()] for epoch in (first, second)]
    assert not torch.equal(*by_caption)
    assert torch.equal(first.videos, first.tokens // 4)
    assert torch.equal(first.frames.view(24, 3) // 100, first.videos[:, None].expand(24, 3))


def test_fixed_sampling_always_takes_the_same_frames():
    assert (draw(3, sampling="fixed").frames % 100).tolist() == [0, 4, 8] * 24


def test_fewer_captions_a_video_are_drawn_anew_each_epoch():
    first, second = draw(0, captions_per_video=1), draw(1, captions_per_video=1)
    assert sorted(first.videos.tolist()) == list(range(6))
    assert set(first.tokens.tolist()) != set(second.tokens.tolist())


@given(st.integers(0, 9), st.sampled_from([2, 3, 4]))
def test_the_shares_of_any_number_of_processes_make_the_same_batch(step, world_size):
    shares = [draw(step, rank, world_size, batch_size=12) for rank in range(world_size)]
    whole = draw(step, batch_size=12)
    assert torch.equal(torch.cat([share.frames for share in shares]), whole.frames)
    assert torch.equal(torch.cat([share.tokens for share in shares]), whole.tokens)


def test_batches_are_prepared_ahead_in_order_without_shared_memory():
    videos = [CaptionedVideo(None, (n,)) for n in range(6)]
    prepared = threading.Semaphore(0)

    def tokenize(captions):
        prepared.release()  # which another process could not do
        return torch.tensor(captions)

    cache = [np.arange(9) + 100 * n for n in range(6)]
    batches = Batches(videos, cache, tokenize, Recipe(epochs=9, batch_size=2), Process())
    with closing(batches.from_step(0)) as remaining:
        assert not next(remaining).frames.is_shared()
        assert all(prepared.acquire(timeout=60) for _ in range(1 + BATCHES_AHEAD))
        assert not prepared.acquire(timeout=0.1)
    expected = [batches[step] for step in range(5, 27)]
    torch.testing.assert_close(list(batches.from_step(5)), expected)


@pytest.mark.parametrize("queries_at_once", [1, 256])
def test_retrieval_with_several_captions_a_video(monkeypatch, queries_at_once):
    monkeypatch.setattr(retrieval, "QUERIES_AT_ONCE", queries_at_once)
    similarity = torch.tensor(
        [[0.9, 0.2, 0.1], [0.3, 0.6, 0.4], [0.5, 0.8, 0.7], [0.95, 0.1, 0.35]]
    )
    scores = score_retrieval(similarity, torch.eye(3), torch.tensor([0, 0, 1, 2]))
    everything = {"R@5": 100, "R@10": 100}
    # The ranks are 1, 3, 1, 2 and 2, 1, 3.
    assert scores["text_to_video"] == {"R@1": 50, **everything, "MdR": 1.5, "MnR": 1.75}
    assert scores["video_to_text"] == {"R@1": 100 / 3, **everything, "MdR": 2, "MnR": 2}


@pytest.mark.parametrize("value", [1.0, math.nan])
def test_a_model_that_tells_nothing_apart_ranks_last(value):
    alike = torch.full((20, 4), value)
    for scores in score_retrieval(alike, alike, torch.arange(20)).values():
        assert (scores["R@10"], scores["MnR"]) == (0, 20)
