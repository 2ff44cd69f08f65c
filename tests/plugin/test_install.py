"""Installing outside the checkout. The dependencies are borrowed from this environment."""

import shutil
import sysconfig
from itertools import product
from pathlib import Path

import pytest
from toy import TRANSLATE, lines, shell

ROOT = Path(__file__).parents[2]
PIP, UV = "venv/bin/pip", "VIRTUAL_ENV=$PWD/venv uv pip"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("installer", "source"),
    [*product([PIP, UV], ["source/dist/*.whl", "git+file://$PWD/source"]), (PIP, "-e ./source")],
)
def test_the_stock_commands_gain_the_plugin_until_it_is_uninstalled(project, installer, source):
    shutil.copytree(
        ROOT, "source", ignore=shutil.ignore_patterns(".*", "work", "*.egg-info", "*build")
    )
    identity = "-c user.name=test -c user.email=test@example.com"
    shell(f"git init -q && git add -A && git {identity} commit -qm test", cwd="source")
    shell("python -m venv venv && venv/bin/pip wheel --no-deps -w source/dist ./source")
    shell(f"{installer} install --no-deps {source}")
    site = next(Path("venv").glob("lib/*/site-packages"))
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    shell(f"venv/bin/python -m onmt.bin.translate {TRANSLATE} -model pieces_step_150.pt")
    assert lines("out.txt") == lines("val.best")
    assert "--backbone" in shell("venv/bin/clip4cap extract --help").stdout
    shell(f"yes | {installer} uninstall onmt-clip4cap")
    modules = shell("venv/bin/python -c 'import sys; print(*sys.modules)'").stdout
    assert "onmt_clip4cap" not in modules
