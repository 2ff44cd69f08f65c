"""Fine-tune a model with default options on a few videos, and score it on all the others.

Each draw is run twice: with the captions as they are, and with an invented word for "man" and
"woman", which the references and the starting model's captions then get too.
"""

import argparse
import re
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from timing import run

from onmt_clip4cap.corpora.annotations import read_references
from onmt_clip4cap.metrics.scoring import Scorer

N_VIDEOS = 80
INVENTED = "zorp"
WORDINGS: dict[str, Callable[[str], str]] = {
    "as written": str,
    "invented word": lambda text: re.sub(r"\b(wo)?man\b", INVENTED, text, flags=re.IGNORECASE),
}


def fine_tune(
    start: Path, features: Path, rows: list[tuple[str, str]], work: Path, seed: int
) -> Path:
    """Do what a user would, and return the checkpoint that ``onmt_train`` chooses."""
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    pd.DataFrame(rows, columns=["video", "caption"]).to_csv(work / "captions.csv", index=False)
    run("clip4cap", "prepare", "table", work / "captions.csv", "-o", work)
    run(
        *("onmt_preprocess", "-data_type", "vec", "-src_dir", features),
        *("-train_src", work / "train.src", "-train_tgt", work / "train.tgt"),
        *("-valid_src", work / "val.src", "-valid_tgt", work / "val.tgt"),
        *("-save_data", work / "data"),
    )
    files = "-data", work / "data", "-save_model", work / "model", "-log_file", work / "log"
    return Path(run("onmt_train", *files, "-train_from", start, "-seed", seed).stdout.strip())


def caption(model: Path, features: Path, videos: list[str], work: Path) -> dict[str, str]:
    (work / "others.videos").write_text("\n".join(videos))
    run(
        *("onmt_translate", "-data_type", "vec", "-model", model, "-src_dir", features),
        *("-src", work / "others.videos", "-output", work / "others.txt"),
    )
    return dict(zip(videos, (work / "others.txt").read_text().splitlines(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=Path, help="a trained model")
    parser.add_argument("features", type=Path, help="of videos that it was not trained on")
    parser.add_argument("captions", type=Path, help="an annotation file with their captions")
    parser.add_argument("work", type=Path)
    parser.add_argument("--draws", type=int, default=5, help="of the 80 videos (%(default)s)")
    args = parser.parse_args()
    references = read_references(args.captions)
    videos = sorted(x for x in references if (args.features / f"{x}.npy").exists())
    args.work.mkdir(parents=True, exist_ok=True)
    before = caption(args.start, args.features, videos, args.work)

    results = []
    for seed in range(args.draws):
        random = np.random.default_rng(seed)
        drawn, others = (x.tolist() for x in np.split(random.permutation(videos), [N_VIDEOS]))
        rows = [
            (video, text)
            for video in drawn
            for text in random.choice(references[video], random.integers(1, 3), replace=False)
        ]
        for wording, reword in WORDINGS.items():
            work = args.work / f"{wording}-{seed}"
            table = [(video, reword(text)) for video, text in rows]
            model = fine_tune(args.start, args.features, table, work, seed)
            start = {video: reword(before[video]) for video in others}
            tuned = caption(model, args.features, others, work)
            scorer = Scorer({x: list(map(reword, references[x])) for x in others}, ["cider"])
            result: dict[str, object] = {"captions": wording, "draw": seed}
            for name, system in [("start", start), ("tuned", tuned)]:
                result[f"CIDEr, {name}"] = 100 * scorer.score(system).overall["CIDEr"]
                result[f"with the word, {name}"] = sum(INVENTED in x for x in system.values())
            results.append(result)
    frame = pd.DataFrame(results).set_index(["captions", "draw"]).sort_index().sort_index(axis=1)
    frame["share kept"] = frame["CIDEr, tuned"] / frame["CIDEr, start"]
    print(frame.round(2).to_string(), end="\n\nMeans\n")
    print(frame.groupby("captions").mean().round(2).to_string())


if __name__ == "__main__":
    main()
