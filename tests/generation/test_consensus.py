from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocoevalcap.cider.cider_scorer import CiderScorer
from toy import DIM, lines, onmt, random_translator, random_videos, translate

from onmt_clip4cap.corpora.annotations import read_references
from onmt_clip4cap.decoding.loading import load_model
from onmt_clip4cap.generation.consensus import Consensus
from onmt_clip4cap.generation.sampling import Sampler
from onmt_clip4cap.generation.stepping import Hypothesis, Stepper, TokenRules, top_tokens
from onmt_clip4cap.metrics.cider import WordWeights
from onmt_clip4cap.metrics.comparison import Captions
from onmt_clip4cap.model.vocabulary import Vocabulary
from onmt_clip4cap.training.checkpoints import load_checkpoint

WEIGHTS = WordWeights.from_corpus(Captions([["a b c", "d e"], ["a b f"], ["g a b", "c d e"]]))


@torch.no_grad()
def sample(translator, videos, draws, **options):
    tokens = TokenRules.of(translator.vocabulary, 0, draws.shape[2])
    return Sampler(tokens, **options)(Stepper.encoding([translator.model], videos, False), draws)


@given(st.integers(1, 3000), st.integers(1, 60), st.integers(0, 99))
def test_top_tokens_equals_topk(vocab_size, k, seed):
    torch.manual_seed(seed)
    scores = torch.stack([torch.randperm(vocab_size).float() for _ in range(3)])
    torch.testing.assert_close(top_tokens(scores, k), tuple(scores.topk(min(k, vocab_size))))


@settings(max_examples=10)
@given(st.integers(0, 10_000))
def test_a_samples_score_is_its_log_probability_under_the_stock_search(seed):
    translator, videos = random_translator(seed), random_videos(3)
    for video, samples in zip(
        videos, sample(translator, videos, torch.rand(3, 30, 9)), strict=True
    ):
        assert all(min(x.token_ids) >= 3 and 3 not in x.token_ids[:-1] for x in samples)
        assert all(x.token_ids[-1] == 3 or len(x.token_ids) == 9 for x in samples)
        if ended := [x for x in samples if x.token_ids[-1] == 3 and len(x.token_ids) > 1]:
            _, scores = translator.search([video] * len(ended), [x.token_ids[:-1] for x in ended])
            assert [x.score for x in ended] == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize(("top_k", "temperature"), [(0, 1.0), (3, 1.0), (5, 2.5)])
def test_tokens_are_drawn_as_often_as_they_are_likely(top_k, temperature):
    translator, videos = random_translator(1), [torch.randn(3, DIM)]
    stepper = Stepper.encoding([translator.model], videos, False)
    scores = stepper.log_probabilities(torch.tensor([2]))[0].detach()
    scores[:3] = -torch.inf
    scores[scores < scores.topk(top_k or 14).values[-1]] = -torch.inf
    draws = (torch.arange(1000) / 1000).view(1, -1, 1)
    found = sample(translator, videos, draws, top_k=top_k, temperature=temperature)[0]
    counts = Counter(x.token_ids[0] for x in found)
    expected = (scores / temperature).softmax(0)
    assert [counts[i] / 1000 for i in range(14)] == pytest.approx(expected.tolist(), abs=0.002)
    assert all(expected[i] > 0 for i in counts)


@settings(max_examples=10)
@given(st.integers(0, 10_000), st.integers(1, 2))
def test_a_consensus_does_not_depend_on_its_batch(seed, n_models):
    translator = random_translator(seed, n_models, max_length=10)
    translator.consensus = Consensus(12, WEIGHTS, seed=seed)
    videos = random_videos(6)
    alone = [translator.best_captions([video])[0] for video in videos]
    assert translator.best_captions(videos) == alone
    assert translator.best_captions(videos[::-1]) == alone[::-1]


@pytest.mark.usefixtures("project")
def test_the_winner_has_pycocoevalcaps_best_cider_under_the_training_sets_weights():
    loaded = load_model("words_best.pt", torch.device("cpu"))
    vocabulary, rng = Vocabulary(loaded.fields), np.random.default_rng(0)
    training = CiderScorer()
    for captions in read_references("train.refs.json").values():
        training += (None, [caption.lower() for caption in captions])
    training.compute_doc_freq()
    for _ in range(10):
        texts = rng.choice(lines("train.tgt"), 8).tolist()
        scorer = CiderScorer()
        for i in range(len(training.crefs)):  # pycocoevalcap counts these as the corpus's size
            others = [text.lower() for text in texts]
            scorer += (others.pop(i % 8), others)
        scorer.document_frequency = training.document_frequency
        expected = dict(zip(texts, scorer.compute_cider(), strict=False))
        samples = [Hypothesis(ids, 0) for ids in vocabulary.encode(texts)]
        (ranked,) = loaded.consensus(8).rank([samples], vocabulary)
        scores = [expected[vocabulary.decode(x.token_ids)] for x in ranked]
        assert scores == pytest.approx(sorted(expected.values(), reverse=True))


@pytest.mark.usefixtures("project")
def test_the_command_is_seeded_and_takes_pieces_ensembles_and_averages():
    onmt("average_models", "-m words_step_100.pt words_step_150.pt -o mean.pt")
    for models in ("pieces_step_150.pt", "mean.pt", "words_best.pt words_step_100.pt"):
        assert translate(f"-model {models} -consensus 32") == lines("val.best")
    hot = "-model words_best.pt -consensus 3 -random_sampling_temp 4 -fp32"
    assert translate(hot) == translate(f"{hot} -batch_size 2") != translate(f"{hot} -seed 2")
    assert len(translate(f"{hot} -consensus 9 -n_best 7")) == 42


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-consensus 1", "2 to 1000 samples"),
        ("-consensus 1001", "2 to 1000 samples"),
        ("-consensus 4 -random_sampling_temp 0", "temperature above 0"),
        ("-consensus 4 -tgt val.best", "cannot be used with -tgt"),
        ("-consensus 4 -model stock_step_3.pt", "clip4cap type"),
        ("-consensus 4 -model old.pt", "old.pt has no word weights"),
    ],
)
def test_what_consensus_cannot_do_is_refused(options, message):
    checkpoint = load_checkpoint("words_best.pt")
    del checkpoint["clip4cap"]["word_weights"]
    torch.save(checkpoint, "old.pt")
    with pytest.raises(SystemExit, match=message):
        translate(f"-model words_best.pt {options}")
