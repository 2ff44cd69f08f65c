"""Our search against OpenNMT-py's, on the same models."""

from collections import Counter

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onmt.decoders.ensemble import EnsembleModel
from onmt.inputters import get_fields
from onmt.translate import GNMTGlobalScorer
from torchtext.vocab import Vocab
from toy import DIM, random_model

from onmt_clip4cap.decoding.translator import CaptionTranslator


def make_translator(seed, n_models=1, raw_probs=False, penalty="none", **options):
    fields = get_fields("vec", 0, 0)
    tokens = ["<unk>", "<blank>", "<s>", "</s>", *"abcdefghij"]
    fields["tgt"].base_field.vocab = Vocab(Counter(), specials=tokens)
    models = [random_model(seed + i, dec_layers=1 + i) for i in range(n_models)]
    for model in models:  # so that captions vary, and end at many lengths
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                parameter.data.zero_()
        model.decoder.positions.table.weight.data *= 3
        model.generator.weight = torch.nn.Parameter(0.5 * torch.randn(14, 16))
        model.generator.bias.data[3] = 1
    model = EnsembleModel(models, raw_probs) if n_models > 1 else models[0]
    scorer = GNMTGlobalScorer(0.7 if penalty == "wu" else 0, 0, penalty, "none")
    return CaptionTranslator(model, fields, None, None, global_scorer=scorer, **options)


def random_videos(n_videos):
    return [torch.randn(int(torch.randint(1, 8, ())), DIM) for _ in range(n_videos)]


def assert_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert [x.token_ids for x in ours] == [x.token_ids for x in theirs]
        assert [x.score for x in ours] == pytest.approx([x.score for x in theirs], abs=1e-4)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10_000),
    beam_size=st.integers(1, 5),
    n_best=st.integers(1, 3),
    min_length=st.sampled_from([0, 3]),
    max_length=st.sampled_from([4, 12]),
    penalty=st.sampled_from(["none", "wu", "avg"]),
    n_models=st.integers(1, 2),
    raw_probs=st.booleans(),
)
def test_search_equals_the_stock_search(seed, beam_size, n_best, **options):
    translator = make_translator(
        seed, beam_size=beam_size, n_best=min(n_best, beam_size), **options
    )
    videos = random_videos(6)
    with torch.no_grad():
        assert_same(translator.search(videos)[0], translator.host_search(videos, None, False)[0])


@settings(max_examples=16)
@given(st.integers(0, 10_000), st.sampled_from([0, 2]))
def test_a_caption_does_not_depend_on_its_batch(seed, blocked):
    translator = make_translator(seed, beam_size=3, max_length=10, block_ngram_repeat=blocked)
    videos = random_videos(7)
    alone = [translator.search([video])[0][0] for video in videos]
    assert_same(translator.search(videos)[0], alone)
    assert_same(translator.search(videos[::-1])[0], alone[::-1])


@pytest.mark.parametrize("topk", [1, 5, -1])
def test_greedy_and_sampled_scores_are_the_captions_log_probability(topk):
    translator = make_translator(0, beam_size=1, random_sampling_topk=topk, max_length=15)
    videos = random_videos(12)
    with torch.no_grad():
        found = [best[0] for best in translator.host_search(videos, None, False)[0]]
    _, gold_scores = translator.search(videos, [x.token_ids[:-1] for x in found])
    ended = [
        (x.score, gold) for x, gold in zip(found, gold_scores, strict=True) if x.token_ids[-1] == 3
    ]
    assert len({len(x.token_ids) for x in found}) > 2
    assert [ours for ours, _ in ended] == pytest.approx([gold for _, gold in ended], abs=1e-4)


@pytest.mark.parametrize(
    "options", [{"beam_size": 3}, {"beam_size": 1, "random_sampling_topk": 50}]
)
def test_captions_hold_only_words_and_fit_the_position_table(options):
    translator = make_translator(0, min_length=99, max_length=100, **options)
    translator.model.generator.bias.data[:3] += 50
    for best in translator.search(random_videos(3))[0]:
        assert len(best[0].token_ids) == 20
        assert min(best[0].token_ids) > 3
