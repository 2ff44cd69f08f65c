"""Captioning the videos that a user names, and writing each result as soon as it is known."""

import json
import logging
import math
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from onmt_clip4cap.decoding.subtitles import printable, srt_blocks, timestamp, vtt_blocks
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.programs import VideoError
from onmt_clip4cap.extractors.segments import Length, check_length
from onmt_clip4cap.extractors.video_files import find_videos, videos_in
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.outputs import check_output
from onmt_clip4cap.storage.writing import written_aside

if TYPE_CHECKING:
    from onmt_clip4cap.decoding.captioner import Captioner

logger = logging.getLogger(__name__)

SUBTITLES = {"srt": srt_blocks, "vtt": vtt_blocks}
Record = dict[str, Any]


class CaptionJob:
    """What to caption and where to put it, checked before any model is loaded.

    Args:
        sources: Video files, and folders to search for them.
        output: A file or, for subtitles, a folder; by default, stdout.
        format: ``text``, ``json``, ``srt`` or ``vtt``; by default, what ``output`` ends in.
        segment: Caption pieces of this many seconds, or ``"scenes"``.
        models: Files that ``output`` must not replace.
    """

    def __init__(
        self,
        sources: Sequence[PathLike],
        output: PathLike | None = None,
        format: str | None = None,
        segment: Length | None = None,
        models: Sequence[PathLike | None] = (),
    ) -> None:
        if segment is not None:
            check_length(segment)
        ending = Path(output or "").suffix.lower()[1:]
        self._format = format or (ending if ending in ("json", *SUBTITLES) else "text")
        self._output, self._segment = output, segment
        found = (videos_in(path) if path.is_dir() else [path] for path in map(Path, sources))
        self._videos = [video for videos in found for video in videos]
        self._names_videos = len(sources) > 1 or any(Path(path).is_dir() for path in sources)
        self._failed: list[Path] = []
        is_folder = bool(output) and (Path(output or "").is_dir() or str(output).endswith(os.sep))
        self._file_a_video = self._format in SUBTITLES and (self._names_videos or is_folder)
        if self._file_a_video:
            if not output or (not is_folder and (ending in SUBTITLES or Path(output).exists())):
                raise InputError("subtitles of several videos need a folder: give -o DIR")
            find_videos(x for x in self._videos if x.exists())  # refuses two of one name
        elif is_folder:
            raise InputError(f"{output} is a folder; {self._format} goes to one file")
        if output and not self._file_a_video:
            check_output(output, [*self._videos, *models], chosen=self._format)

    def run(self, captioner: "Captioner") -> list[Path]:
        """Write the captions. Return the videos that could not be decoded, which are logged."""
        self._failed = []
        with logging_redirect_tqdm():
            if self._format in SUBTITLES:
                for video in self._progress(self._videos):
                    self._write_subtitles(captioner, video)
            else:
                records = self._records(captioner)
                with suppress(_NothingCaptioned):
                    is_json = self._format == "json"
                    _write(_json(records) if is_json else map(self._line, records), self._output)
        return self._failed

    def _write_subtitles(self, captioner: "Captioner", video: Path) -> None:
        output = self._output
        if output and self._file_a_video:
            output = Path(output, f"{video.stem}.{self._format}")
        cues = captioner.caption_segments(video, self._segment or math.inf)
        try:
            _write(SUBTITLES[self._format](cues), output)
        except VideoError as error:
            self._fail(video, error)

    def _records(self, captioner: "Captioner") -> Iterator[Record]:
        if self._segment is None:
            for video, outcome in self._progress(captioner.caption_all(self._videos)):
                if isinstance(outcome, VideoError):
                    self._fail(video, outcome)
                else:
                    yield _record(video, outcome)
        else:
            for video in self._progress(self._videos):
                try:
                    for start, end, caption in captioner.caption_segments(video, self._segment):
                        yield _record(video, caption, start=round(start, 3), end=round(end, 3))
                except VideoError as error:
                    self._fail(video, error)
        if self._output and len(self._failed) == len(self._videos):
            raise _NothingCaptioned

    def _line(self, record: Record) -> str:
        names = [record["source"]] if self._names_videos else []
        times = [timestamp(record[key]) for key in ("start", "end") if key in record]
        return "\t".join(map(printable, [*names, *times, record["caption"]])) + "\n"

    def _progress(self, items: Iterable[Any]) -> Iterable[Any]:
        is_in_sight = not self._output and sys.stdout.isatty()  # the captions themselves
        return tqdm(items, total=len(self._videos), unit="video", disable=is_in_sight or None)

    def _fail(self, video: Path, error: VideoError) -> None:
        logger.warning("%s", error)
        self._failed.append(video)


class _NothingCaptioned(Exception):
    """Every video was bad, so an earlier output file stays as it is."""


def _record(video: Path, caption: str, **times: float) -> Record:
    return {"image_id": video.stem, "source": str(video), **times, "caption": caption}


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
