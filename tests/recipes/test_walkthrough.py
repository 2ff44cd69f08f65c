"""Runs the commands of docs/walkthrough.rst, on generated data and with fewer steps."""

import re
import textwrap
from pathlib import Path

import pandas as pd
import pytest
import torch
from pretrained_files import univl_tensors
from toy import lines, shell, write_lines

from onmt_clip4cap.corpora.hypotheses import read_hypotheses
from onmt_clip4cap.metrics.score_files import score_file

pytestmark = pytest.mark.usefixtures("downloads")
WALKTHROUGH = (Path(__file__).parents[2] / "docs/walkthrough.rst").read_text()
# The last value of an option wins.
SHORTCUTS = """
set -euo pipefail
onmt_train() { command onmt_train "$@" $training -batch_size 8; }
onmt_translate() { command onmt_translate "$@" -max_length 8; }
clip4cap() {
  [[ $1 != vtm ]] || set -- "$@" --backbone "$tiny_clip" --epochs 1
  command clip4cap "${@/resnet152.tv_in1k/resnet18.a1_in1k}"
}
"""


def run_part(title, tiny_clip="", training="-train_steps 4 -save_checkpoint_steps 2"):
    parts = re.split(r"^(.*)\n-+\n", WALKTHROUGH, flags=re.MULTILINE)
    text = parts[parts.index(title) + 1]
    blocks = re.findall(r"code-block:: bash\n\n((?:   .*\n)+)", text)
    Path("part.sh").write_text(SHORTCUTS + textwrap.dedent("".join(blocks)))
    return shell(f"tiny_clip={tiny_clip} training={training!r} bash part.sh").stdout


def printed(metric, output):
    return float(re.search(rf"^{metric} +([\d.]+)$", output, re.MULTILINE)[1])


@pytest.mark.slow
def test_own_videos():
    output = run_part("Your own videos", training="-train_steps 100")
    scores = score_file("own/test.txt", "own/test.refs.json", "own/test.videos").overall
    assert printed("CIDEr", output) == round(100 * scores["CIDEr"], 2)
    assert scores["Bleu_1"] > 0.5
    assert re.findall(r"^new_videos/.*\t(.*)", output, re.MULTILINE) == lines("new.txt")


@pytest.mark.slow
def test_four_videos_are_enough():
    header, *rows = lines("captions.csv")
    kept = sorted({row.partition(",")[0] for row in rows})[:4]
    write_lines("captions.csv", [header, *(row for row in rows if row.partition(",")[0] in kept)])
    assert printed("ROUGE-L", run_part("Your own videos", training="-train_steps 100")) > 30


@pytest.mark.slow
def test_msvd():
    output = run_part("MSVD, with the vid2text tutorial's models").partition("Test scores")[2]
    stops = pd.read_csv("msvd/rnn_stops/stops.csv", index_col="score")["step"]
    validation = pd.read_csv("msvd/rnn_stops/val_scores.csv", index_col="step")
    assert validation["perplexity"][4] < validation["perplexity"][2]
    assert re.search(rf"^best SPICE +{stops['SPICE']} ", output, re.MULTILINE)
    assert stops["perplexity"] == 4


@pytest.mark.slow
def test_msrvtt(tiny_clip):
    torch.save(univl_tensors(n_tokens=30522), "univl.pretrained.bin")
    output = run_part("MSR-VTT, as in the paper", tiny_clip)
    voted = read_hypotheses("msrvtt/voted.json").values()
    candidates = [lines(f"msrvtt/test{layers}.txt") for layers in (1, 2, 3)]
    assert all(x in column for x, *column in zip(voted, *candidates, strict=True))
    scores = score_file("msrvtt/voted.json", "msrvtt/test.refs.json", metrics=["meteor"]).overall
    assert printed("METEOR", output) == round(100 * scores["METEOR"], 2)
