"""Captioning and scoring one split with many checkpoints, doing nothing twice."""

import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import Any

from onmt_clip4cap import __version__
from onmt_clip4cap.corpora.cleaning import clean
from onmt_clip4cap.corpora.lists import locate_features, read_video_ids
from onmt_clip4cap.corpora.references import references_of
from onmt_clip4cap.decoding.settings import Evaluation, Split
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.features import read_features
from onmt_clip4cap.metrics.score_files import default_metrics
from onmt_clip4cap.metrics.scoring import Scorer
from onmt_clip4cap.selection.stops import PERPLEXITY
from onmt_clip4cap.storage.writing import write_text
from onmt_clip4cap.training.leaks import describe_leak, video_digests


class CheckpointScorer:
    """Keeps each result in ``cache``, under a digest of all that it depends on."""

    def __init__(self, split: Split, evaluation: Evaluation, cache: Path):
        videos = list(dict.fromkeys(read_video_ids(split.videos)))
        if not videos:
            raise InputError(f"{split.videos} lists no videos")
        self._references = references_of(videos, split.videos, split.references)
        self._paths = locate_features(videos, split.features, str(split.videos))
        self._evaluation, self._cache = evaluation, cache
        self._runs: dict[str, Path] = {}  # by id, with a checkpoint of each
        self._metrics = evaluation.metrics or default_metrics(len(videos))
        self._scorer = Scorer(self._references, self._metrics)

        decoding = {**vars(evaluation), "metrics": None}
        self._inputs = hashlib.sha256(
            json.dumps([__version__, decoding, self._references]).encode()
        )
        self._features = list(map(read_features, self._paths))
        self._digests = video_digests(self._features)
        self._inputs.update(self._digests.data)

    def __call__(self, checkpoint: Path) -> tuple[dict[str, str], dict[str, float]]:
        """Return a checkpoint's caption of each video, and its scores and perplexity."""
        digest, status = self._inputs.copy(), checkpoint.stat()
        digest.update(f"{checkpoint.resolve()} {status.st_size} {status.st_mtime_ns}".encode())
        path = self._cache / f"{digest.hexdigest()[:32]}.json"
        result = json.loads(path.read_bytes()) if path.exists() else self._caption(checkpoint)
        self._runs.setdefault(result["run"], checkpoint)
        if len(self._runs) > 1:
            raise InputError(f"{listed(self._runs.values())} are of different runs; give one run")
        metrics = str(self._metrics)
        if metrics not in result:
            result[metrics] = self._scorer.score(result["captions"]).overall
            write_text(path, json.dumps(result))
        return result["captions"], result[metrics] | {PERPLEXITY: result[PERPLEXITY]}

    def close(self) -> None:
        self._scorer.close()

    def _caption(self, checkpoint: Path) -> dict[str, Any]:
        # Imported here, so that a rerun with nothing new does not wait for torch.
        from onmt_clip4cap.compute.devices import choose_device
        from onmt_clip4cap.decoding.loading import load_model
        from onmt_clip4cap.training.shards import Corpus
        from onmt_clip4cap.training.validation import perplexity

        options = self._evaluation
        loaded = load_model(checkpoint, choose_device(options.device))
        loaded.check_origin(
            self._paths, None if options.allow_tuned_videos else "--allow-tuned-videos"
        )
        leak = describe_leak(
            self._digests, self._paths, loaded.provenance.trained_videos, checkpoint
        )
        if leak and not options.allow_tuned_videos:
            raise InputError(f"{leak}; leave them out, or pass --allow-tuned-videos")
        videos = list(map(loaded.fit_video, self._features, self._paths))
        search = loaded.search(options.precision, options.max_length, beam_size=options.beam_size)
        corpus = Corpus.of(self._features, self._targets)
        return {
            "run": loaded.provenance.run["id"],
            "captions": dict(zip(self._references, search.best_captions(videos), strict=True)),
            PERPLEXITY: perplexity(loaded.model, loaded.fields, loaded.opt, corpus, search.dtype),
        }

    @cached_property
    def _targets(self) -> list[list[str]]:
        """The references in the form that training saw captions."""
        form = clean if self._evaluation.cleans_references else str
        return [list(map(form, captions)) for captions in self._references.values()]
