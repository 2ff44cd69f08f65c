import json

import pytest
from metrics import oracle

from onmt_clip4cap.corpora.annotations import read_references
from onmt_clip4cap.corpora.hypotheses import read_hypotheses
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.metrics.scoring import Scorer

REFERENCES = {
    "dog": ["A dog runs.", "The dog's running, fast!", "A dog fetches plan B."],
    "man": ["A man doesn't sing (yet)", "a man sings a song"],
    "cat": ["Two cats sleep on a T-shirt"],
}
HYPOTHESES = {"man": "A man sings.", "cat": "a cat's on a t-shirt", "dog": "a dog fetches plan b"}
PUBLIC_REFERENCES = {
    "msrvtt": "msrvtt/test_videodatainfo.json",
    "msvd": "msvd/youtube2text-pkl/dict_movieID_caption.pkl",
}


def assert_equal_to_pycocoevalcap(references, systems):
    their_references = oracle.tokenized(references)
    with Scorer(references) as scorer:
        for hypotheses in systems:
            found = scorer.score(hypotheses)
            theirs = oracle.tokenized({video: [hypotheses[video]] for video in references})
            for key, (overall, each) in oracle.scores(their_references, theirs).items():
                assert found.overall[key] == pytest.approx(overall, abs=1e-9)
                per_video = [found.per_video[video][key] for video in references]
                assert per_video == pytest.approx(each, abs=1e-9)


def read_public(shared, dataset, pattern="*"):
    files = sorted(shared.glob(f"data/predictions/{dataset}/{pattern}.json"))
    systems = {file.stem: read_hypotheses(file) for file in files}
    videos = systems[files[0].stem]
    references = read_references(shared / "data" / PUBLIC_REFERENCES[dataset], videos)
    return {video: refs for video, refs in references.items() if video in videos}, systems


@oracle.needs_java
def test_one_scorer_gives_pycocoevalcaps_scores_for_several_systems():
    assert_equal_to_pycocoevalcap(REFERENCES, [HYPOTHESES, dict.fromkeys(REFERENCES, "A dog.")])


@oracle.needs_java
@pytest.mark.parametrize(
    ("dataset", "pattern"),
    [
        ("msvd", "knight"),
        pytest.param("msvd", "*", marks=pytest.mark.slow),
        pytest.param("msrvtt", "*", marks=pytest.mark.slow),
    ],
)
def test_public_systems_get_pycocoevalcaps_scores(shared, dataset, pattern):
    references, systems = read_public(shared, dataset, pattern)
    assert_equal_to_pycocoevalcap(references, systems.values())


@pytest.mark.slow
@pytest.mark.parametrize(
    "metric",
    [
        pytest.param("meteor", marks=oracle.needs_java),
        pytest.param("spice", marks=oracle.needs_spice),
    ],
)
def test_java_metrics_give_the_published_scores(shared, metric):
    published = json.loads((shared / "data/predictions/published_scores.json").read_text())
    references, systems = read_public(shared, "msrvtt", "faulkner_*_1")
    with Scorer(references, [metric]) as scorer:
        for name, hypotheses in systems.items():
            found = scorer.score(hypotheses).overall[metric.upper()]
            assert found == pytest.approx(published["msrvtt"][name][metric.upper()], abs=5e-4)


@pytest.mark.parametrize("line_break", ["\r", "\n", "\v", "\f", "\u2028"])
def test_a_line_break_shifts_no_caption(line_break):
    references = {v: [t.replace(" ", line_break) for t in refs] for v, refs in REFERENCES.items()}
    hypotheses = {video: text.replace(" ", line_break) for video, text in HYPOTHESES.items()}
    assert Scorer(references).score(hypotheses) == Scorer(REFERENCES).score(HYPOTHESES)


def test_cider_refuses_one_video_and_the_other_metrics_take_it():
    references = {"dog": ["a dog runs far"]}
    with pytest.raises(InputError, match="CIDEr's word weights need a corpus"):
        Scorer(references)
    scores = Scorer(references, ["rouge", "bleu"]).score({"dog": "a dog runs far"})
    assert list(scores.overall.values()) == pytest.approx([1] * 5)


def test_a_model_that_says_nothing_scores_zero():
    scores = Scorer(REFERENCES).score({"dog": "", "man": ".", "cat": " "})
    assert set(scores.overall.values()) == {0}
    assert scores.n_empty == 3


@pytest.mark.parametrize(
    ("hypotheses", "message"),
    [
        (HYPOTHESES | {"fox": "a fox"}, "1 of the 4 videos in the hypotheses are not in .*: fox"),
        ({"man": "a man"}, "2 of the 3 videos in the references are not in .*: dog, cat"),
    ],
)
def test_other_videos_than_the_references_are_refused(hypotheses, message):
    with pytest.raises(InputError, match=message):
        Scorer(REFERENCES).score(hypotheses)


@pytest.mark.parametrize(
    ("references", "metrics", "message"),
    [
        ({}, ["bleu"], "no video to score"),
        ({"dog": [], "cat": "a cat", "man": ["a man"]}, ["bleu"], "none for dog, cat$"),
        (REFERENCES, ["bleu", "blue"], "unknown metric blue; choose from bleu, meteor"),
        (REFERENCES, [], "no metric was named"),
    ],
)
def test_bad_arguments_are_refused(references, metrics, message):
    with pytest.raises(InputError, match=message):
        Scorer(references, metrics)


def test_the_signature_follows_the_references_but_not_their_order():
    signature = Scorer({"x": ["a dog", "a cat"], "y": ["a man"]}).signature
    assert signature.startswith("videos:2|refs:3|")
    assert signature == Scorer({"y": ["a man"], "x": ["a cat", "A dog."]}).signature
    assert signature != Scorer({"x": ["a dog", "a fox"], "y": ["a man"]}).signature
