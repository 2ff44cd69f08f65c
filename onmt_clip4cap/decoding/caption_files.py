"""Captioning the videos that a user names, and writing the results."""

import csv
import io
import json
import logging
import math
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from onmt_clip4cap.corpora.ids import id_of_file
from onmt_clip4cap.corpora.readers.delimited import as_cell
from onmt_clip4cap.decoding.embedding import check_copy, embed_captions, name_of_copy
from onmt_clip4cap.decoding.journal import Journal, Record
from onmt_clip4cap.decoding.settings import check_candidates
from onmt_clip4cap.decoding.subtitles import Cue, printable, srt_blocks, timestamp, vtt_blocks
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.video.files import find_videos, videos_in
from onmt_clip4cap.extractors.video.segments import Length, check_length
from onmt_clip4cap.extractors.video.workers import VideoError
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.outputs import check_output, format_named_by
from onmt_clip4cap.storage.writing import is_stream, written_aside

if TYPE_CHECKING:
    from onmt_clip4cap.decoding.captioner import Captioner
    from onmt_clip4cap.decoding.describing import Description

logger = logging.getLogger(__name__)

SUBTITLES = {"srt": srt_blocks, "vtt": vtt_blocks}
FORMATS = ("text", "json", "csv", *SUBTITLES)
Results = Iterator[tuple[Path, Iterable[Record]]]  # reading the records can raise VideoError


class CaptionJob:
    """What to caption and where to put it, checked before any model is loaded.

    Args:
        sources: Video files, and folders to search for them.
        output: A file or, for subtitles, a folder; by default, stdout.
        format: One of ``FORMATS``; by default, what ``output`` ends in.
        segment: Caption pieces of this many seconds, or ``"scenes"``.
        models: Files that ``output`` must not replace.
        embed: Write copies of the videos that have the captions as a subtitle track.
        candidates: Give this many captions of each video, the chosen one first.
    """

    def __init__(
        self,
        sources: Sequence[PathLike],
        output: PathLike | None = None,
        format: str | None = None,
        segment: Length | None = None,
        models: Sequence[PathLike | None] = (),
        embed: bool = False,
        candidates: int = 0,
    ) -> None:
        check_candidates(candidates)
        if embed and (format or not output):
            raise InputError("--embed takes no --format, and needs -o: a new video, or a folder")
        if segment is not None:
            check_length(segment)
        named = format_named_by(Path(output or ""))
        self._format = "srt" if embed else format or (named if named in FORMATS else "text")
        if candidates and self._format in SUBTITLES:
            raise InputError("subtitles have no room for --candidates; write text, json or csv")
        self._output, self._segment, self._embed = output, segment, embed
        self._candidates = candidates
        found = (videos_in(path) if path.is_dir() else [path] for path in map(Path, sources))
        self._videos = [video for videos in found for video in videos]
        self._names_videos = len(sources) > 1 or any(Path(path).is_dir() for path in sources)
        self._failed: list[Path] = []
        is_folder = bool(output) and (Path(output or "").is_dir() or str(output).endswith(os.sep))
        self._file_a_video = self._format in SUBTITLES and (self._names_videos or is_folder)
        if self._file_a_video:
            if not output or (not is_folder and (named or Path(output).exists())):
                raise InputError("subtitles of several videos need a folder: give -o DIR")
            find_videos(x for x in self._videos if x.exists())  # refuses two of one name
            for video in self._videos:
                file = self._file_in(output, video)
                if embed:
                    check_copy(file, may_exist=True)  # an interrupted job may have made it
                else:
                    check_output(file, [video, *models], chosen=self._format)
        elif embed and output:
            check_copy(Path(output))
        elif is_folder:
            raise InputError(f"{output} is a folder; {self._format} goes to one file")
        elif output:
            check_output(output, [*self._videos, *models], FORMATS, format)

    def run(self, captioner: "Captioner") -> list[Path]:
        """Write the captions. Return the videos that could not be decoded, which are logged."""
        self._failed = []
        length = self._segment or (math.inf if self._format in SUBTITLES else None)
        identity = f"{captioner.identity} {length} {self._embed} {self._candidates}"
        journal = Journal(self._journal_file(), identity)
        results = self._results(captioner, length, journal)
        with logging_redirect_tqdm(), suppress(_NothingCaptioned):
            if self._format in SUBTITLES:
                for video, records in results:
                    self._write_subtitles(video, records)
            else:
                as_lines = partial(map, self._line)
                blocks = {"json": _json, "csv": self._csv}.get(self._format, as_lines)
                _write(blocks(self._records(results)), self._output)
        journal.discard()
        return self._failed

    def _file_in(self, folder: PathLike, video: Path) -> Path:
        beside = f"{video.stem}.{self._format}"  # spelt as players look for it
        return Path(folder, name_of_copy(video) if self._embed else beside)

    def _journal_file(self) -> Path | None:
        if not self._output:
            return None
        output = Path(self._output)
        if self._file_a_video:
            return output / f".{self._format}.progress"
        return None if is_stream(output) else output.with_name(f".{output.name}.progress")

    def _results(self, captioner: "Captioner", length: Length | None, journal: Journal) -> Results:
        done = journal.finished(self._videos)
        others = (video for video in self._videos if video not in done)
        descriptions = captioner.describe_all(others, self._candidates)

        def new_records(video: Path) -> Iterator[Record]:
            if length is not None:
                for start, end, said in captioner.describe_segments(
                    video, length, self._candidates
                ):
                    yield self._record(video, said, start=round(start, 3), end=round(end, 3))
            elif isinstance(outcome := next(descriptions)[1], VideoError):
                raise outcome
            else:
                yield self._record(video, outcome)

        is_in_sight = not self._output and sys.stdout.isatty()  # the captions themselves
        for video in tqdm(self._videos, unit="video", disable=is_in_sight or None):
            yield video, done[video] if video in done else journal.noting(video, new_records(video))

    def _write_subtitles(self, video: Path, records: Iterable[Record]) -> None:
        output = self._output
        if output and self._file_a_video:
            output = self._file_in(output, video)
        cues = (Cue(x["start"], x["end"], x["caption"]) for x in records)
        try:
            if not (self._embed and output):
                _write(SUBTITLES[self._format](cues), output)
            elif not (isinstance(records, list) and Path(output).exists()):  # from the journal
                embed_captions(video, cues, Path(output))
        except VideoError as error:
            self._fail(video, error)

    def _records(self, results: Results) -> Iterator[Record]:
        for video, records in results:
            try:
                yield from records
            except VideoError as error:
                self._fail(video, error)
        if self._output and len(self._failed) == len(self._videos):
            raise _NothingCaptioned

    def _line(self, record: Record) -> str:
        names = [record["source"]] if self._names_videos else []
        times = [timestamp(record[key]) for key in ("start", "end") if key in record]
        captions = record.get("candidates") or [record["caption"]]
        return "\t".join(map(printable, [*names, *times, *captions])) + "\n"

    def _record(self, video: Path, said: "Description", **times: float) -> Record:
        record = {"image_id": id_of_file(video), "source": str(video), **times}
        record |= {"caption": said.caption, "confidence": round(said.confidence, 3)}
        return record | ({"candidates": said.candidates} if self._candidates else {})

    def _csv(self, records: Iterable[Record]) -> Iterator[str]:
        for index, record in enumerate(records):
            others = chain(record.get("candidates", [])[1:], repeat(""))
            columns = {name: x for name, x in record.items() if name != "candidates"}
            columns |= {f"candidate_{n}": next(others) for n in range(2, self._candidates + 1)}
            rows, cells = io.StringIO(), [as_cell(value) for value in columns.values()]
            csv.writer(rows).writerows([cells] if index else [columns, cells])
            yield rows.getvalue()

    def _fail(self, video: Path, error: VideoError) -> None:
        logger.warning("%s", error)
        self._failed.append(video)


class _NothingCaptioned(Exception):
    """Every video was bad, so an earlier output file stays as it is."""


def _json(records: Iterable[Record]) -> Iterator[str]:
    yield "["
    for index, record in enumerate(records):
        yield f"{',' if index else ''}\n {json.dumps(record, ensure_ascii=False)}"
    yield "\n]\n"


def _write(blocks: Iterable[str], output: PathLike | None) -> None:
    with written_aside(output) if output else nullcontext(sys.stdout.buffer) as stream:
        for block in blocks:
            stream.write(block.encode(errors="backslashreplace"))
            stream.flush()
