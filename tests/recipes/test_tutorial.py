"""The vid2text tutorial's own commands, on real MSVD videos."""

import re
from pathlib import Path

import pytest
from toy import lines, onmt, shell

# Only paths, step counts and GPU options change.
CHANGES = {
    r"\$YT2T/yt2t_(train|val)_files.txt": r"lists/\1.src",
    r"\$YT2T/yt2t_(train|val)_cap.txt": r"lists/\1.tgt",
    r"\$YT2T/yt2t_(test|val_folded)_files.txt": "lists/test.videos",
    r"\$YT2T/r152": "features",
    r"_steps \d+": "_steps 3",
    r"yt2t-model_step_7200.pt|\$file": "yt2t-model_step_3.pt",
    r" -world_size 2 -gpu_ranks 0 1| -gpu 0| >/dev/null.*": "",
}


@pytest.mark.slow
@pytest.mark.parametrize(("run", "fps"), [(0, 2), (1, 5)], ids=["recurrent", "transformer"])
def test_the_tutorials_commands_run(shared, tmp_path, monkeypatch, run, fps):
    monkeypatch.chdir(tmp_path)
    msvd = shared / "data/msvd"
    shell(
        f"clip4cap extract {msvd}/videos -o features --backbone timm/resnet50.a1_in1k "
        f"--fps {fps} --max-frames 0 && "
        f"clip4cap prepare table {msvd}/youtube2text-pkl/dict_movieID_caption.pkl -o lists "
        "--features features --skip-missing"
    )
    assert len(list(Path("features").glob("*.npy"))) == 20
    tutorial = (shared / "papers/vid2text.rst").read_text()
    for command in ("preprocess", "train", "translate"):
        arguments = re.findall(rf"onmt_{command} (-.*)", tutorial)[run]
        for pattern, replacement in CHANGES.items():
            arguments = re.sub(pattern, replacement, arguments)
        onmt(command, arguments)
    assert len(lines("pred.txt")) == len(lines("lists/test.videos")) == 2
