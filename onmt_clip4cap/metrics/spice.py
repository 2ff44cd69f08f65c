"""SPICE (Anderson et al., 2016), computed by pycocoevalcap's jar in one Java process."""

import json
import logging
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

import numpy as np
from platformdirs import user_cache_path
from tqdm import tqdm

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.metrics.comparison import Comparison, Score
from onmt_clip4cap.metrics.java import (
    REMEMBERED_ANSWERS,
    JavaProcess,
    java_version,
    pycocoevalcap_file,
)

logger = logging.getLogger(__name__)

#: A caption's scene graph: objects, (object, attribute) and (subject, object, relation).
Tuples: TypeAlias = list[list[str]]

CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
NASHORN_JARS = "nashorn-core-*.jar"
FIRST_JAVA_WITHOUT_NASHORN = 15
MAX_WORDS = 200  # parsing takes time cubic in a caption's length
_BATCH_SIZE = 64
_WORTH_A_NOTICE = 1000


def spice_folder() -> Path:
    """The place, in the user's cache, of SPICE's jars and parsed captions."""
    return user_cache_path("onmt-clip4cap") / "spice"


class Spice:
    """Score by the F-measure between the scene graphs of a hypothesis and of its references.

    Args:
        folder: Holds ``jars/``, and the parse of every caption seen so far.
    """

    def __init__(self, folder: Path | None = None) -> None:
        folder = folder or spice_folder()
        self._store = folder / "parses-v1.sqlite"
        self._java = JavaProcess("SPICE", _java_arguments(folder / "jars"))
        self._tuples: dict[str, Tuples] = {}
        self._score = lru_cache(REMEMBERED_ANSWERS)(self._ask_score)

    def __call__(self, comparison: Comparison) -> dict[str, Score]:
        self._load_tuples([*comparison.hypotheses.texts, *comparison.references.texts])
        each = [self._score(*texts) for texts in comparison.texts()]
        return {"SPICE": Score.mean_of(np.array(each))}

    def close(self) -> None:
        self._java.close()

    def _ask_score(self, hypothesis: str, references: tuple[str, ...]) -> float:
        theirs = [found for reference in references for found in self._tuples[reference]]
        return self._java.ask(json.dumps(["score", self._tuples[hypothesis], theirs]), float)[0]

    def _load_tuples(self, captions: Sequence[str]) -> None:
        """Get each distinct caption's tuples from the store, or else parse it and store them."""
        with _opened(self._store) as store:
            for caption in set(captions).difference(self._tuples):
                for (stored,) in store.execute("SELECT tuples FROM parses WHERE text=?", [caption]):
                    self._tuples[caption] = json.loads(stored)
            for batch in _batches(sorted(set(captions).difference(self._tuples))):
                parses = self._parse(batch)
                self._tuples.update(zip(batch, parses, strict=True))
                with store:  # a transaction a batch, so that a crash loses little
                    rows = zip(batch, map(json.dumps, parses), strict=True)
                    store.executemany("INSERT OR IGNORE INTO parses VALUES (?, ?)", rows)

    def _parse(self, captions: Sequence[str]) -> list[Tuples]:
        extra_seconds = sum((len(caption.split()) / 25) ** 3 for caption in captions)
        return self._java.ask(json.dumps(["parse", captions]), json.loads, 1, extra_seconds)[0]


def _java_arguments(jars: Path) -> list[str]:
    """Run ``spice.js`` on Java's own JavaScript engine, or on Nashorn's jar where it has none."""
    needs_nashorn = java_version("SPICE") >= FIRST_JAVA_WITHOUT_NASHORN
    for pattern in (*CORENLP_JARS, NASHORN_JARS) if needs_nashorn else CORENLP_JARS:
        if not any(jars.glob(pattern)):
            raise InputError(
                f"SPICE needs {pattern}, which is not in {jars}; run 'clip4cap setup spice', "
                "or leave spice out of the metrics"
            )
    spice = pycocoevalcap_file("spice")
    class_path = os.pathsep.join(map(str, [jars / "*", spice / "spice-1.0.jar", spice / "lib/*"]))
    shell = f"{'org.openjdk' if needs_nashorn else 'jdk'}.nashorn.tools.Shell"
    return ["-Xmx8G", "-cp", class_path, shell, str(Path(__file__).with_suffix(".js"))]


def _batches(captions: Sequence[str]) -> Iterator[Sequence[str]]:
    for caption in captions:
        if len(caption.split()) > MAX_WORDS:
            raise InputError(
                f"SPICE takes captions of up to {MAX_WORDS} words, "
                f"but {caption[:40]!r}... has {len(caption.split())}"
            )
    if len(captions) > _WORTH_A_NOTICE:
        logger.info("SPICE is parsing %d new captions; later runs will reuse them", len(captions))
    with tqdm(total=len(captions), desc="SPICE", unit="caption", delay=5, disable=None) as bar:
        for start in range(0, len(captions), _BATCH_SIZE):
            batch = captions[start : start + _BATCH_SIZE]
            yield batch
            bar.update(len(batch))


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path, timeout=60)) as store:
            store.execute("CREATE TABLE IF NOT EXISTS parses (text TEXT PRIMARY KEY, tuples TEXT)")
            yield store
    except sqlite3.Error as error:
        raise InputError(
            f"{path}: {error}; this file only keeps SPICE's parses, and is safe to delete"
        ) from None
