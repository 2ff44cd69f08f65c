"""Runs the commands of docs/walkthrough.rst, on generated data and with fewer steps."""

import re
import textwrap
from pathlib import Path

import pytest
import torch
from pretrained_files import univl_tensors
from toy import lines, shell

pytestmark = pytest.mark.usefixtures("downloads")
WALKTHROUGH = (Path(__file__).parents[2] / "docs/walkthrough.rst").read_text()
# The last value of an option wins.
SHORTCUTS = """
set -euo pipefail
onmt_train() { command onmt_train "$@" -train_steps 4 -save_checkpoint_steps 2 -batch_size 8; }
onmt_translate() { command onmt_translate "$@" -max_length 8; }
clip4cap() {
  [[ $1 != vtm ]] || set -- "$@" --backbone "$tiny_clip" --epochs 1
  command clip4cap "${@/resnet152.tv_in1k/resnet18.a1_in1k}"
}
"""


def run_part(title, tiny_clip=""):
    parts = re.split(r"^(.*)\n-+\n", WALKTHROUGH, flags=re.MULTILINE)
    text = parts[parts.index(title) + 1]
    blocks = re.findall(r"code-block:: bash\n\n((?:   .*\n)+)", text)
    Path("part.sh").write_text(SHORTCUTS + textwrap.dedent("".join(blocks)))
    return shell(f"tiny_clip={tiny_clip} bash part.sh").stdout


@pytest.mark.slow
def test_own_videos():
    assert "CIDEr" in run_part("Your own videos")
    assert len(lines("new.txt")) == 3


@pytest.mark.slow
def test_msvd():
    assert (
        "best SPICE" in run_part("MSVD, with the vid2text tutorial's models").partition("Test")[2]
    )


@pytest.mark.slow
def test_msrvtt(tiny_clip):
    torch.save(univl_tensors(n_tokens=30522), "univl.pretrained.bin")
    assert "SPICE" in run_part("MSR-VTT, as in the paper", tiny_clip)
