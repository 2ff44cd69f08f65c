"""Our search against OpenNMT-py's, on the same models."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onmt.decoders.ensemble import EnsembleGenerator
from toy import lines, random_translator, random_videos, translate

from onmt_clip4cap.compute.devices import (
    choose_inference_dtype,
    fastest_dtype,
    has_int8,
    mixed_precision,
)
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.generation.consensus import Consensus
from onmt_clip4cap.generation.stepping import Stepper
from onmt_clip4cap.metrics.cider import WordWeights
from onmt_clip4cap.metrics.comparison import Captions
from onmt_clip4cap.model.inference import for_inference

pytest_plugins = ["pretend_gpu"]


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
    translator = random_translator(
        seed, beam_size=beam_size, n_best=min(n_best, beam_size), **options
    )
    videos = random_videos(6)
    with torch.no_grad():
        assert_same(translator.search(videos)[0], translator.host_search(videos, None, False)[0])


@settings(max_examples=16)
@given(st.integers(0, 10_000), st.sampled_from([0, 2]))
def test_a_caption_does_not_depend_on_its_batch(seed, blocked):
    translator = random_translator(seed, beam_size=3, max_length=10, block_ngram_repeat=blocked)
    videos = random_videos(7)
    alone = [translator.search([video])[0][0] for video in videos]
    assert_same(translator.search(videos)[0], alone)
    assert_same(translator.search(videos[::-1])[0], alone[::-1])


@pytest.mark.parametrize("topk", [1, 5, -1])
def test_greedy_and_sampled_scores_are_the_captions_log_probability(topk):
    translator = random_translator(0, beam_size=1, random_sampling_topk=topk, max_length=15)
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
    translator = random_translator(0, min_length=99, max_length=100, **options)
    translator.model.generator.bias.data[:3] += 50
    for best in translator.search(random_videos(3))[0]:
        assert len(best[0].token_ids) == 20
        assert min(best[0].token_ids) > 3


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.3), (torch.int8, 0.3)]
)
def test_a_frozen_model_gives_the_models_distribution_and_leaves_it_alone(dtype, tolerance):
    cpu = torch.device("cpu")
    if not {torch.bfloat16: fastest_dtype(cpu) == dtype, torch.int8: has_int8(cpu)}.get(
        dtype, True
    ):
        pytest.skip(f"this CPU does not multiply in {dtype}")
    model, videos = random_translator(0).model, random_videos(9)

    def first_step(model, dtype):
        with torch.no_grad(), mixed_precision(cpu, dtype):
            return Stepper.encoding([model], videos, False).log_probabilities(torch.full((9,), 2))

    expected = first_step(model, torch.float32)
    actual = first_step(for_inference(model, dtype), dtype)
    torch.testing.assert_close(actual.float(), expected, atol=tolerance, rtol=0)
    assert first_step(model, torch.float32).equal(expected)


@pytest.mark.skipif(not has_int8(torch.device("cpu")), reason="this CPU has no VNNI")
def test_a_cpu_without_bfloat16_searches_in_int8(project, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    chosen = [choose_inference_dtype(name, torch.device("cpu")) for name in ("auto", "fp32")]
    assert chosen == [torch.int8, torch.float32]
    for options in ("", "-int8", "-consensus 16", "-block_ngram_repeat 2"):
        assert translate(f"-model words_best.pt {options}") == lines("val.best")


@pytest.mark.parametrize("raw_probs", [False, True])
def test_an_ensembles_scores_are_the_stock_means(raw_probs):
    ours = random_translator(0, 3, raw_probs).model.generator
    stock, states = EnsembleGenerator(ours.model_generators, raw_probs), torch.randn(3, 5, 16)
    with torch.no_grad():
        torch.testing.assert_close(ours(states), stock(states))


def on_gpu(translator):
    translator.model.cuda()
    translator.device = translator._dev = torch.device("cuda", 0)
    return translator


@pytest.mark.parametrize("options", [{}, {"raw_probs": True}, {"block_ngram_repeat": 2}])
def test_an_ensemble_does_not_keep_every_models_scores(pretend_gpu, options):
    def memory_of_a_search(n_models):
        translator = on_gpu(random_translator(0, n_models, beam_size=2, max_length=2, **options))
        for model in translator.members:  # a vocabulary whose scores outweigh all else
            weight, bias = torch.zeros(50_000, 16), torch.arange(50_000) * -1.0
            model.generator.weight.data, model.generator.bias.data = weight.cuda(), bias.cuda()
        before = pretend_gpu.peak_memory = pretend_gpu.memory
        translator.search(random_videos(8))
        return pretend_gpu.peak_memory - before

    assert memory_of_a_search(8) < 1.1 * memory_of_a_search(3)


@pytest.mark.parametrize("kind", ["beam", "consensus", "given captions"])
def test_a_batch_that_does_not_fit_is_halved_with_the_same_results(pretend_gpu, caplog, kind):
    translator, videos = (
        on_gpu(random_translator(0, 2, beam_size=3, max_length=6)),
        random_videos(13),
    )
    targets = [[4 + n % 9] for n in range(13)] if kind == "given captions" else None
    if kind == "consensus":
        translator.consensus = Consensus(8, WordWeights.from_corpus(Captions([["a b"], ["c"]])))
    weights = pretend_gpu.memory
    expected, expected_scores = translator.search(videos, targets)
    pretend_gpu.memory_limit = weights + (pretend_gpu.peak_memory - weights) // 3
    with caplog.at_level("INFO"):
        found, scores = translator.search(videos, targets)
        assert_same(found, expected)
        assert scores == pytest.approx(expected_scores, abs=1e-4) and "out of memory" in caplog.text
        caplog.clear()
        translator.search(videos, targets)
        assert not caplog.text
    pretend_gpu.memory_limit = weights
    with pytest.raises(InputError, match="cuda:0 has too little free memory to caption one video"):
        translator.search(videos, targets)


@pytest.mark.parametrize("penalty", ["none", "wu", "avg"])
def test_a_log_probability_is_the_score_of_the_caption_as_a_target(penalty):
    translator = random_translator(0, penalty=penalty, beam_size=2, max_length=19)
    videos = random_videos(8)
    found = [best[-1] for best in translator.best_hypotheses(videos, 4)]
    _, gold_scores = translator.search(videos, [x.token_ids[:-1] for x in found])
    ended = [pair for pair in zip(found, gold_scores, strict=True) if pair[0].token_ids[-1] == 3]
    assert ended and translator.n_best == 1
    for hypothesis, expected in ended:
        assert translator.log_probability(hypothesis) == pytest.approx(expected, abs=1e-3)
