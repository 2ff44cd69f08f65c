import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from metrics import oracle

from onmt_clip4cap.metrics.bleu import bleu
from onmt_clip4cap.metrics.cider import Cider, WordWeights
from onmt_clip4cap.metrics.comparison import Captions, Comparison
from onmt_clip4cap.metrics.ngrams import count_ngrams
from onmt_clip4cap.metrics.rouge import rouge

captions_of_a_video = st.lists(oracle.tokenized_captions, min_size=1, max_size=4)
corpora = st.lists(captions_of_a_video, min_size=2, max_size=5)


@given(corpora, st.data())
def test_scores_equal_pycocoevalcaps(references, data):
    assume(any(map(any, references)))  # or pycocoevalcap's CIDEr fails
    hypotheses = [[data.draw(oracle.tokenized_captions)] for _ in references]
    comparison = Comparison(Captions(hypotheses), Captions(references))
    cider = Cider(WordWeights.from_corpus(comparison.references))
    found = bleu(comparison) | rouge(comparison) | cider(comparison)
    expected = oracle.scores(dict(enumerate(references)), dict(enumerate(hypotheses)))
    assert list(found) == list(expected)
    for key, (overall, each) in expected.items():
        assert found[key].overall == pytest.approx(overall, rel=1e-9, abs=1e-30), key
        assert found[key].each == pytest.approx(each, rel=1e-9, abs=1e-30), key


@given(corpora, corpora, st.data())
def test_many_hypotheses_of_some_videos_with_another_corpuss_weights(references, corpus, data):
    videos = data.draw(st.lists(st.integers(0, len(references) - 1), min_size=1, max_size=4))
    samples = [data.draw(captions_of_a_video) for _ in videos]
    comparison = Comparison(Captions(samples), Captions(references), np.array(videos))
    found = Cider(WordWeights.from_corpus(Captions(corpus)))(comparison)["CIDEr"].each
    pairs = [
        (text, references[v]) for v, texts in zip(videos, samples, strict=True) for text in texts
    ]
    assert found == pytest.approx(oracle.cider_with_weights(pairs, corpus))


def test_with_an_end_token_a_dangling_caption_earns_less():
    def ended(videos):
        return Captions([[f"{text} </s>" for text in texts] for texts in videos])

    videos = [["a dog runs", "a dog runs with a ball"], ["a man sings"], ["two cats sleep"]]
    references = ended(videos)
    samples = ended([["a dog runs", "a dog runs with a"]])
    cider = Cider(WordWeights.from_corpus(references))
    whole, dangling = cider(Comparison(samples, references, np.array([0])))["CIDEr"].each
    assert whole > dangling > 0


def test_hashes_that_differ_only_in_their_low_bits_are_told_apart():
    words = np.array([3, 2, 3, 1, 2, 3], np.uint64)
    unigrams = next(count_ngrams(words, lengths=np.array([4, 2])))
    entries = zip(unigrams.hashes[unigrams.ngram], unigrams.caption, unigrams.count, strict=True)
    assert list(entries) == [(1, 0, 1), (2, 0, 1), (2, 1, 1), (3, 0, 2), (3, 1, 1)]


def test_stored_word_weights_stay_valid_because_hashes_never_change():
    bigrams = Captions([["a dog"]]).ngrams[1]
    assert bigrams.hashes.tolist() == [2202013459004055929]
