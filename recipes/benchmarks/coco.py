"""pycocoevalcap's scores. As a script: coco.py CAPTIONS.txt VIDEO_LIST COCO_REFERENCES.json."""

import json
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
from task import read_coco

Tokenized = dict[str, list[str]]


def tokenized(captions: Mapping[str, Sequence[str]]) -> Tokenized:
    rows = {video: [{"caption": text} for text in texts] for video, texts in captions.items()}
    return PTBTokenizer().tokenize(rows)


def tokenized_pair(
    hypotheses: Mapping[str, str], references: Mapping[str, Sequence[str]]
) -> tuple[Tokenized, Tokenized]:
    theirs = tokenized({video: refs for video, refs in references.items() if video in hypotheses})
    return theirs, tokenized({video: [hypotheses[video]] for video in theirs})


def ngram_scores(references: Tokenized, hypotheses: Tokenized) -> dict[str, float]:
    bleus = Bleu().compute_score(references, hypotheses, verbose=0)[0]
    return {
        **{f"Bleu_{n}": score for n, score in enumerate(bleus, start=1)},
        "ROUGE_L": Rouge().compute_score(references, hypotheses)[0],
        "CIDEr": Cider().compute_score(references, hypotheses)[0],
    }


def main() -> None:
    captions, names = (Path(path).read_text().splitlines() for path in sys.argv[1:3])
    hypotheses = {name.removesuffix(".npy"): x for name, x in zip(names, captions, strict=True)}
    pair = tokenized_pair(hypotheses, read_coco(Path(sys.argv[3])))
    scores, start = ngram_scores(*pair), time.perf_counter()
    scores["METEOR"] = Meteor().compute_score(*pair)[0]
    print(json.dumps({"scores": scores, "meteor_seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main()
