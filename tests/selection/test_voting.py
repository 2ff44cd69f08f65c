import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from metrics import oracle

from onmt_clip4cap.corpora.hypotheses import read_hypotheses
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.selection import voting
from onmt_clip4cap.selection.voting import vote

NGRAM_METRICS = ["bleu", "rouge", "cider"]
CANDIDATES = [
    ["a man sings", "a man plays a guitar", "a man plays a red guitar", "a man plays a guitar"],
    ["two dogs run on a beach", "a dog runs on the beach", "a dog swims", "a car drives"],
]

# For each video, each system's caption.
tables = st.integers(2, 5).flatmap(
    lambda n: st.lists(st.lists(oracle.plain_captions, min_size=n, max_size=n), min_size=2)
)


def systems_of(table):
    return [{str(v): row[i] for v, row in enumerate(table)} for i in range(len(table[0]))]


def left_out(table):
    return [(row[i], row[:i] + row[i + 1 :]) for row in table for i in range(len(row))]


def importance_of(table, *metrics):
    """Equations 7 and 8, from each metric's scores of ``left_out(table)``."""
    total = np.zeros(np.shape(table))
    for scores in metrics:
        for video, row in enumerate(np.reshape(scores, total.shape)):
            total[video] += row / row.max() if row.max() > 0 else 0
    return total / len(metrics)


def ngram_importance(table):
    pairs = left_out(table)
    references = {index: others for index, (_, others) in enumerate(pairs)}
    scores = oracle.scores(references, {index: [pair[0]] for index, pair in enumerate(pairs)})
    cider = oracle.cider_with_weights(pairs, corpus=table)
    return importance_of(table, scores["Bleu_4"][1], scores["ROUGE_L"][1], cider)


@given(tables)
def test_the_vote_equals_leaving_one_out_with_pycocoevalcap(table):
    result, expected = vote(systems_of(table), NGRAM_METRICS), ngram_importance(table)
    assert result.importance == pytest.approx(expected)
    assert result.winners.tolist() == expected.round(9).argmax(axis=1).tolist()


@oracle.needs_java
def test_the_public_systems_vote_as_with_pycocoevalcap(shared):
    whole = [read_hypotheses(file) for file in sorted(shared.glob("data/predictions/msrvtt/*"))]
    candidates = {video: [system[video] for system in whole] for video in list(whole[0])[:40]}
    expected = ngram_importance(list(oracle.tokenized(candidates).values()))
    result = vote(systems_of(list(candidates.values())), NGRAM_METRICS)
    assert result.importance == pytest.approx(expected)


@oracle.needs_spice
def test_the_default_is_spice_and_bleu_4():
    result = vote(systems_of(CANDIDATES))
    bleu = vote(systems_of(CANDIDATES), ["bleu"]).agreement["Bleu_4"]
    expected = importance_of(CANDIDATES, oracle.spice(left_out(CANDIDATES))[1], bleu)
    assert result.importance == pytest.approx(expected)


@oracle.needs_java
@pytest.mark.slow
def test_meteor_votes_as_with_pycocoevalcap():
    expected = importance_of(CANDIDATES, oracle.meteor(left_out(CANDIDATES))[1])
    assert vote(systems_of(CANDIDATES), ["meteor"]).importance == pytest.approx(expected)


@given(tables, st.data())
def test_the_order_of_the_systems_changes_no_importance(table, data):
    systems = systems_of(table)
    order = data.draw(st.permutations(range(len(systems))))
    shuffled = vote([systems[i] for i in order], NGRAM_METRICS)
    assert (shuffled.importance == vote(systems, NGRAM_METRICS).importance[:, order]).all()


def test_word_weights_are_pooled_over_all_blocks(monkeypatch):
    monkeypatch.setattr(voting, "_PAIRS_AT_ONCE", 1)
    result = vote(systems_of(CANDIDATES), NGRAM_METRICS)
    assert result.importance == pytest.approx(ngram_importance(CANDIDATES))


@pytest.mark.parametrize("metric", NGRAM_METRICS)
def test_ties_and_zeros_go_to_the_first_caption_that_is_not_blank_as_it_was_written(metric):
    table = [["zebra", "cat", "dog"], ["a cat", "A dog!", "a dog"], ["", "", "a fox"], [""] * 3]
    winners = vote(systems_of(table), [metric]).hypotheses
    assert list(winners.values()) == ["zebra", "A dog!", "a fox", ""]


@pytest.mark.parametrize(
    ("systems", "message"),
    [
        ([{"v": "a dog"}], "two systems or more"),
        ([{}, {}], "no video"),
        ([{"v": "a dog"}, {"w": "a dog"}], "in system 2 are not in system 1: w"),
        ([{"v": "a dog"}, {"v": "a dog"}], "CIDEr's word weights need a corpus"),
    ],
)
def test_bad_systems_are_refused(systems, message):
    with pytest.raises(InputError, match=message):
        vote(systems, ["cider"])
