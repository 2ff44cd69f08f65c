"""Getting the jars that SPICE needs and pycocoevalcap does not include."""

import logging
import shutil
import subprocess
from contextlib import closing
from math import isclose
from pathlib import Path

from filelock import FileLock

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.metrics.comparison import Captions, Comparison
from onmt_clip4cap.metrics.java import java_version
from onmt_clip4cap.metrics.spice import (
    CORENLP_JARS,
    FIRST_JAVA_WITHOUT_NASHORN,
    NASHORN_JARS,
    Spice,
    spice_folder,
)
from onmt_clip4cap.storage import PathLike

logger = logging.getLogger(__name__)

MAVEN_ARTIFACTS = (
    "edu.stanford.nlp:stanford-corenlp:3.6.0",
    "edu.stanford.nlp:stanford-corenlp:3.6.0:jar:models",
    "org.openjdk.nashorn:nashorn-core:15.4",
    *(f"org.ow2.asm:asm{part}:7.3.1" for part in ("", "-analysis", "-commons", "-tree", "-util")),
)
_MAVEN_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy"
_MAVEN_SECONDS = 3600


def set_up_spice(source: PathLike | None = None) -> Path:
    """Put SPICE's jars in the user's cache, unless working ones are there, and give their folder.

    They come from the folder ``source`` if it is given, and else through Maven. They are kept
    only once SPICE has given a known score with them.
    """
    needs_nashorn = java_version("SPICE") >= FIRST_JAVA_WITHOUT_NASHORN
    jars, trial = spice_folder() / "jars", spice_folder() / "trial"
    jars.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(jars.with_suffix(".lock")):
        shutil.rmtree(trial, ignore_errors=True)  # what a killed run left
        try:
            if _fault(jars, trial / "old"):
                _fetch(source, trial / "jars", needs_nashorn)
                if fault := _fault(trial / "jars", trial / "new"):
                    origin = source or "the download"
                    raise InputError(f"SPICE does not work with the jars from {origin}: {fault}")
                shutil.rmtree(jars, ignore_errors=True)
                (trial / "jars").rename(jars)
        finally:
            shutil.rmtree(trial, ignore_errors=True)
    return jars


def _fetch(source: PathLike | None, jars: Path, needs_nashorn: bool) -> None:
    jars.mkdir(parents=True)
    if source is not None:
        _copy_from_folder(Path(source), jars, needs_nashorn)
    elif shutil.which("mvn"):
        for artifact in MAVEN_ARTIFACTS:
            _copy_with_maven(artifact, jars)
    else:
        raise InputError(
            "SPICE's jars come through Maven; install it (on Debian: apt install maven), "
            "or name a folder of jars with --from"
        )


def _copy_from_folder(source: Path, jars: Path, needs_nashorn: bool) -> None:
    for pattern in (*CORENLP_JARS, NASHORN_JARS, "asm-*.jar"):
        found = list(source.glob(pattern))
        if not found and (needs_nashorn or pattern in CORENLP_JARS):
            raise InputError(f"{source} does not hold {pattern}, which SPICE needs")
        for jar in found:
            shutil.copyfile(jar, jars / jar.name)


def _copy_with_maven(artifact: str, jars: Path) -> None:
    logger.info("Fetching %s through Maven", artifact)
    command = ["mvn", "--batch-mode", "--quiet", "--strict-checksums", _MAVEN_COPY]
    command += [f"-Dartifact={artifact}", f"-DoutputDirectory={jars}"]
    try:
        subprocess.run(command, cwd=jars, capture_output=True, check=True, timeout=_MAVEN_SECONDS)
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        said = (error.stdout or error.stderr or b"no message").decode(errors="replace")
        raise InputError(
            f"Maven could not fetch {artifact} ({said.splitlines()[0]}); "
            "without a network, name a folder of jars with --from"
        ) from None


def _fault(jars: Path, scratch: Path) -> str | None:
    """Tell what goes wrong, if anything, when SPICE scores a known pair with these jars."""
    # Away from the stored parses, which would let SPICE pass without loading its models.
    scratch.mkdir(parents=True)
    (scratch / "jars").symlink_to(jars)
    # The reference has 4 tuples, and the hypothesis has all of them but (guitar, red).
    hypothesis, reference, expected = "a man plays a guitar", "a man plays a red guitar", 6 / 7
    try:
        with closing(Spice(scratch)) as spice:
            score = spice(Comparison(Captions([[hypothesis]]), Captions([[reference]])))["SPICE"]
    except InputError as error:
        return str(error)
    return None if isclose(score.overall, expected) else f"it gave {score.overall} for {expected}"
