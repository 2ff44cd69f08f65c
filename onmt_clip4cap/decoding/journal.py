"""Keeping each finished video's captions, so that an interrupted job need not begin again."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onmt_clip4cap.extractors.video.files import fingerprint

logger = logging.getLogger(__name__)

Record = dict[str, Any]


@dataclass(frozen=True)
class Journal:
    """A file with a line a video."""

    path: Path | None  # without one, nothing is kept
    identity: str  # of the model and the options

    def finished(self, videos: Iterable[Path]) -> dict[Path, list[Record]]:
        """Return the records that the same job has made of these videos, as they are now."""
        if not (self.path and self.path.exists()):
            return {}
        entries = {}
        for line in self.path.read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # a kill can cut a line short
                key, records = json.loads(line)
                entries[key] = records
        done = {video: entries[key] for video in videos if (key := self._key(video)) in entries}
        logger.info("%s: an interrupted run has captioned %d of the videos", self.path, len(done))
        return done

    def noting(self, video: Path, records: Iterable[Record]) -> Iterator[Record]:
        """Pass on a video's records, and keep them once they are complete."""
        key, kept = self.path and self._key(video), []
        for record in records:
            kept.append(record)
            yield record
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(0o600)  # the output may be private
            with self.path.open("a") as stream:
                stream.write("\n" + json.dumps([key, kept]))

    def discard(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)

    def _key(self, video: Path) -> str:
        return f"{self.identity} {video} {fingerprint(video)}"
