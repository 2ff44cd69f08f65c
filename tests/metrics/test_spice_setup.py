import pytest
from metrics import oracle

from onmt_clip4cap.cli.main import main
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.metrics import spice_setup
from onmt_clip4cap.metrics.spice import CORENLP_JARS
from onmt_clip4cap.metrics.spice_setup import set_up_spice


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "onmt-clip4cap/spice"


@pytest.fixture
def pretend_java(tmp_path, monkeypatch):
    """Take Java to have some version, and the only programs to be those in ``tmp_path``."""
    monkeypatch.setenv("PATH", str(tmp_path))
    return lambda version: monkeypatch.setattr(spice_setup, "java_version", lambda name: version)


def left_in(cache):
    return {path.name for path in cache.iterdir()} - {"jars.lock"}


@pytest.mark.parametrize("version", [8, 17])
def test_without_maven_the_two_ways_to_the_jars_are_named(pretend_java, cache, version):
    pretend_java(version)
    with pytest.raises(InputError, match="install maven.*--from"):
        set_up_spice()
    assert not left_in(cache)


def test_mavens_failure_is_quoted(cache, pretend_java, tmp_path):
    pretend_java(17)
    (tmp_path / "mvn").write_text("#!/bin/sh\necho '[ERROR] offline'; exit 1")
    (tmp_path / "mvn").chmod(0o755)
    with pytest.raises(InputError, match=r"Maven could not fetch .*3.6.0 \(\[ERROR\] offline\)"):
        set_up_spice()
    assert not left_in(cache)


def test_a_folder_that_lacks_a_jar_is_refused(pretend_java, tmp_path):
    pretend_java(17)
    for name in CORENLP_JARS:
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="does not hold nashorn-core"):
        set_up_spice(tmp_path)


@oracle.needs_java
def test_jars_that_do_not_work_are_not_kept(cache, tmp_path):
    for name in [*CORENLP_JARS, "nashorn-core-15.4.jar", "asm-7.3.1.jar"]:
        (tmp_path / name).write_text("damaged")
    with pytest.raises(SystemExit, match="SPICE does not work with the jars from"):
        main(["setup", "spice", "--from", str(tmp_path)])
    assert not left_in(cache)


@oracle.needs_spice
@pytest.mark.slow
def test_a_folders_jars_replace_damaged_ones_and_then_stay(cache, tmp_path):
    (cache / "jars").mkdir(parents=True)
    (cache / "jars" / CORENLP_JARS[0]).write_text("damaged")
    assert set_up_spice(oracle.JARS) == cache / "jars"
    assert set_up_spice(tmp_path / "not needed") == cache / "jars"
    assert left_in(cache) == {"jars"}
