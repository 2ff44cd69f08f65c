"""Installing outside the checkout. The dependencies are borrowed from this environment."""

import os
import re
import shutil
import sys
import sysconfig
from configparser import ConfigParser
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
    assert shell("venv/bin/clip4cap setup starter").stdout.endswith("starter.pt\n")
    shell(f"yes | {installer} uninstall onmt-clip4cap")
    modules = shell("venv/bin/python -c 'import sys; print(*sys.modules)'").stdout
    assert "onmt_clip4cap" not in modules


def requirements():
    config = ConfigParser()
    config.read(ROOT / "setup.cfg")
    return config["options"]["install_requires"].split()


@pytest.mark.slow
def test_transformers_installs_beside_us(tmp_path):
    (tmp_path / "wanted.txt").write_text("\n".join([*requirements(), "transformers>=5"]))
    shell(f"{sys.executable} -m pip install --dry-run -r wanted.txt", cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("versions", ["oldest", "av>=19,<20"])
def test_other_versions_of_the_libraries_work(tmp_path, versions):
    if versions == "oldest":
        names = "open_clip_torch|timm|av|tokenizers|huggingface_hub|safetensors"
        bounds = (re.match(rf"({names})>=([\d.]+)", line) for line in requirements())
        versions = "\n".join(f"{bound[1]}=={bound[2]}" for bound in bounds if bound)
    (tmp_path / "wanted.txt").write_text(versions)
    shell(f"{sys.executable} -m pip install --no-deps --target . -r wanted.txt", cwd=tmp_path)
    tests = "model/test_vocabulary.py extractors/backbones extractors/vtm/test_matching.py"
    # Plugins are found through the installed versions, and may be absent from these.
    variables = {"PYTHONPATH": str(tmp_path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    shell(f"{sys.executable} -m pytest {tests}", cwd=ROOT / "tests", env=os.environ | variables)
