"""Does ``clip4cap train`` teach the starter a new word from 100 videos, and keep what it knows?"""

import argparse
import csv
import random
import re
from pathlib import Path

from timing import run

from onmt_clip4cap import STARTER, Captioner
from onmt_clip4cap.corpora.annotations import read_references
from onmt_clip4cap.metrics.scoring import Scorer

N_VIDEOS, WORD = 100, "zorblat"


def replaced(caption: str) -> str:
    return re.sub(r"\b(man|woman|person)\b", WORD, caption)


def main(args: argparse.Namespace) -> None:
    references, draw = read_references(args.references), random.Random(args.seed)
    videos = sorted(args.videos.glob("*.mp4"))
    draw.shuffle(videos)
    args.work.mkdir(parents=True, exist_ok=True)
    with (args.work / "captions.csv").open("w", newline="", encoding="utf-8") as stream:
        rows = [(x.name, replaced(draw.choice(references[x.stem]))) for x in videos[:N_VIDEOS]]
        csv.writer(stream).writerows([("video", "caption"), *rows])
    trained = run("clip4cap", "train", args.videos, args.work / "captions.csv", "-o", args.work)
    print(f"clip4cap train took {trained.seconds:.0f} s")

    others = videos[N_VIDEOS:]
    scorer = Scorer({x.stem: [*map(replaced, references[x.stem])] for x in others}, ["cider"])
    for name, model in {"starter": STARTER, "result": args.work / "model.pt"}.items():
        captions = {video.stem: str(text) for video, text in Captioner(model).caption_all(others)}
        if model == STARTER:
            captions = {video: replaced(text) for video, text in captions.items()}
        score = scorer.score(captions).overall["CIDEr"]
        n_with = sum(WORD in text for text in captions.values())
        print(f"{name}: CIDEr {100 * score:.1f}; {n_with} of {len(others)} captions have the word")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, help="a folder of over 100 of MSR-VTT's test videos")
    parser.add_argument("references", type=Path, help="test_videodatainfo.json")
    parser.add_argument("work", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="chooses the videos and the captions")
    main(parser.parse_args())
