import os
from pathlib import Path

import pytest
from toy import onmt, shell


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("preprocess", ["-wordpiece"]),
        ("train", ["clip4cap", "-max_frames", "-init_univl", "-init_bert", "-valid_refs"]),
        ("translate", ["-allow_tuned_videos"]),
    ],
)
def test_help_shows_our_options(command, options, capsys):
    with pytest.raises(SystemExit):
        onmt(command, "--help")
    text = capsys.readouterr().out
    assert [option for option in options if option not in text] == []


def test_start_up_loads_only_the_hook(tmp_path):
    modules = shell("python -c 'import sys; print(*sys.modules)'", cwd=tmp_path).stdout.split()
    ours = [name for name in modules if name.startswith(("onmt", "torch", "numpy"))]
    assert sorted(ours) == ["onmt_clip4cap", "onmt_clip4cap.plugin", "onmt_clip4cap.plugin.hook"]


def test_another_host_version_gets_one_message(tmp_path):
    Path(tmp_path / "onmt.py").touch()
    (tmp_path / "OpenNMT_py-3.5.1.dist-info").mkdir()
    (tmp_path / "OpenNMT_py-3.5.1.dist-info/METADATA").write_text(
        "Name: OpenNMT-py\nVersion: 3.5.1"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = shell("python -c 'import onmt'", check=False, env=environment)
    assert result.returncode == 1
    assert result.stderr.startswith("onmt-clip4cap needs OpenNMT-py 1.2.0, but 3.5.1 is installed")
    assert result.stderr.count("\n") == 1
    shell("ONMT_CLIP4CAP=0 python -c 'import onmt'", env=environment)
