"""Print quality.sh's table: each row's scores, and its gain over the row before, with intervals."""

import argparse
from pathlib import Path

from onmt_clip4cap.corpora.lists import read_video_ids
from onmt_clip4cap.corpora.references import references_of
from onmt_clip4cap.errors import reported_by
from onmt_clip4cap.metrics.bootstrap import Bootstrap
from onmt_clip4cap.metrics.reward import dangling_share
from onmt_clip4cap.metrics.scoring import Scorer
from onmt_clip4cap.storage.text import read_lines


def print_table(work: Path, split: str, rows: list[str]) -> None:
    video_list = work / "lists" / f"{split}.videos"
    videos = read_video_ids(video_list)
    references = references_of(videos, video_list, work / "lists" / f"{split}.refs.json")
    scorer = Scorer(references, ["bleu", "cider"])
    captions = {row: read_lines(work / split / f"{row}.txt") for row in rows}
    bootstrap = Bootstrap(
        {row: scorer.score(dict(zip(videos, captions[row], strict=True))) for row in rows}
    )
    print(f"\n{split}, {len(videos)} videos; scores x100, with 95% intervals")
    print(f"{'':<16}{'BLEU-4':<22}{'CIDEr':<22}{'CIDEr gained':<22}dangling")
    for before, row in zip([None, *rows], rows, strict=False):
        cells = [_cell(*bootstrap.interval(row, key)) for key in ("Bleu_4", "CIDEr")]
        cells.append(_cell(*bootstrap.difference(row, before, "CIDEr")[:3]) if before else "")
        text = "".join(f"{cell:<22}" for cell in cells)
        print(f"{row:<16}{text}{dangling_share(captions[row]):.1%}")


def _cell(value: float, low: float, high: float) -> str:
    return f"{100 * value:.1f} ({100 * low:.1f} to {100 * high:.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="quality.sh's WORK_DIR")
    parser.add_argument("rows", nargs="+", help="names of the files in its val and test folders")
    args = parser.parse_args()
    for split in ("val", "test"):
        print_table(args.work, split, args.rows)


if __name__ == "__main__":
    with reported_by("quality_table.py"):
        main()
