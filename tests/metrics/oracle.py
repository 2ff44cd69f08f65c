"""pycocoevalcap's answers, and what the tests of metrics and of the vote share."""

import json
import os
import shutil
import subprocess
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.cider.cider_scorer import CiderScorer
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from onmt_clip4cap.metrics.java import pycocoevalcap_file
from onmt_clip4cap.metrics.spice import spice_folder

JARS = spice_folder() / "jars"
needs_java = pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed")
needs_spice = pytest.mark.skipif(
    not (shutil.which("java") and JARS.is_dir()), reason="needs Java and 'clip4cap setup spice'"
)

# Few words, so that n-grams repeat; the last is one token of two words.
tokenized_captions = st.lists(st.sampled_from(["a", "dog", "runs", "1\xa01/2"]), max_size=9).map(
    " ".join
)
plain_captions = st.lists(st.sampled_from(["a", "dog", "runs", "far"]), min_size=1, max_size=7).map(
    " ".join
)


def write_results(path, hypotheses):
    path.write_text(json.dumps([{"image_id": v, "caption": c} for v, c in hypotheses.items()]))
    return str(path)


def tokenized(captions):
    """Tokenize ``{video: [caption, ...]}``."""
    rows = {video: [{"caption": text} for text in texts] for video, texts in captions.items()}
    return PTBTokenizer().tokenize(rows)


def scores(references, hypotheses):
    """Give ``{key: (overall, per video)}`` for tokenized ``{video: [caption, ...]}``."""
    bleus = zip(*Bleu().compute_score(references, hypotheses, verbose=0), strict=True)
    return {
        **{f"Bleu_{n}": score for n, score in enumerate(bleus, start=1)},
        "ROUGE_L": Rouge().compute_score(references, hypotheses),
        "CIDEr": Cider().compute_score(references, hypotheses),
    }


def cider_with_weights(pairs, corpus):
    """Score each ``(hypothesis, references)`` with the word weights of a list of videos."""
    weights = CiderScorer()
    for captions in corpus:
        weights += (None, captions)
    weights.compute_doc_freq()
    found = []
    for hypothesis, references in pairs:
        scorer = CiderScorer(hypothesis, references)
        scorer.crefs += [[]] * (len(corpus) - 1)  # it takes the corpus's size from here
        scorer.document_frequency = weights.document_frequency
        found += scorer.compute_cider()
    return found


def meteor(pairs):
    references = {index: list(pair[1]) for index, pair in enumerate(pairs)}
    return Meteor().compute_score(references, {i: [pair[0]] for i, pair in enumerate(pairs)})


def spice(pairs):
    """Run SPICE's own command line, as pycocoevalcap does, with the jars that we set up."""
    folder = pycocoevalcap_file("spice")
    class_path = os.pathsep.join(map(str, [JARS / "*", folder / "spice-1.0.jar", folder / "lib/*"]))
    rows = [{"image_id": i, "test": test, "refs": refs} for i, (test, refs) in enumerate(pairs)]
    with TemporaryDirectory() as scratch, open(f"{scratch}/in", "w+") as file:  # noqa: PTH123
        json.dump(rows, file)
        file.flush()
        command = ["java", "-cp", class_path, "edu.anu.spice.SpiceScorer", "in", "-out", "in"]
        subprocess.run(command, cwd=scratch, check=True, capture_output=True)
        file.seek(0)
        each = [row["scores"]["All"]["f"] for row in json.load(file)]
    return np.mean(each), each
