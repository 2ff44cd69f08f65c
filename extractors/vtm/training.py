"""Fine-tuning both of CLIP's towers to match videos with their captions (section 2.1)."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from onmt_clip4cap.compute.devices import choose_device, choose_dtype
from onmt_clip4cap.compute.processes import Process, check_same_step, process_group
from onmt_clip4cap.compute.signals import StopRequests, obey
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.backbones.tuned import load_weights
from onmt_clip4cap.extractors.settings import DEFAULT_HARDWARE, Hardware, Sampling
from onmt_clip4cap.extractors.video.frames import FrameReader
from onmt_clip4cap.extractors.vtm.batches import Batches
from onmt_clip4cap.extractors.vtm.captioned import CaptionedVideo
from onmt_clip4cap.extractors.vtm.evaluation import validate
from onmt_clip4cap.extractors.vtm.frame_cache import FrameCache
from onmt_clip4cap.extractors.vtm.matcher import Matcher
from onmt_clip4cap.extractors.vtm.run_folder import (
    BEST_NAME,
    LAST_NAME,
    Epoch,
    Progress,
    RunFolder,
    short_digest,
)
from onmt_clip4cap.extractors.vtm.settings import (
    DEFAULT_RECIPE,
    DEFAULT_RESOURCES,
    RETRIEVAL_SAMPLING,
    Recipe,
    Resources,
)
from onmt_clip4cap.extractors.vtm.updates import MatcherUpdater, rate_factor
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.manifests import BackboneId
from onmt_clip4cap.storage.outputs import CHECKPOINT, check_output
from onmt_clip4cap.storage.runs import Identity, Start, claimed
from onmt_clip4cap.storage.writing import remove_partials

logger = logging.getLogger(__name__)


def train(
    videos: Sequence[CaptionedVideo],
    folder: PathLike,
    val_videos: Sequence[CaptionedVideo] = (),
    backbone: str | None = None,
    vtm: PathLike | None = None,
    recipe: Recipe = DEFAULT_RECIPE,
    resources: Resources = DEFAULT_RESOURCES,
    hardware: Hardware = DEFAULT_HARDWARE,
    allow_tuned_videos: bool = False,
    overwrite: bool = False,
) -> Path:
    """Tune CLIP, or resume the run in ``folder``, and return the file of the best weights.

    On Ctrl-C or SIGTERM, the run is saved before ``KeyboardInterrupt`` or ``SystemExit`` is raised.

    Args:
        videos: to train on, from :func:`read_captioned_videos`.
        folder: where the weights, the history and, by default, the decoded frames are kept.
        val_videos: to choose the best epoch by, which may be the start. Without any, the last
            epoch is kept.
        backbone: the open_clip model to start from; by default OpenAI's ViT-B/32.
        vtm: tuned weights to start from, in place of ``backbone``.
        recipe: the choices that decide the weights.
        resources: limits on memory, disk and lost work.
        hardware: the device, the precision and the number of decoders.
        allow_tuned_videos: validate even on videos that are trained on.
        overwrite: replace the files of another run in ``folder``.
    """
    if hardware.precision == "int8":
        raise InputError("int8 cannot be trained in; use --precision auto or fp32")
    folder = Path(folder)
    for name in (BEST_NAME, LAST_NAME):
        check_output(folder / name, [vtm], [CHECKPOINT])
    device = choose_device(hardware.device)
    dtype = choose_dtype(hardware.precision, device)
    with ExitStack() as until_the_end, process_group(device) as process:
        if process.is_main:
            until_the_end.enter_context(claimed(folder / ".lock", folder))
            remove_partials(folder)
        clip, start = load_weights(backbone, vtm)
        seen_before = start.tuning_videos
        tuned_on = tuple({*seen_before, *(video.id for video in videos)})
        if val_videos and not allow_tuned_videos:
            tuned = replace(start, vtm=str(folder / BEST_NAME), tuned_on=tuned_on)
            tuned.refuse_tuned_videos((video.id for video in val_videos), "--allow-tuned-videos")
        matcher = Matcher(clip, device, dtype, resources.micro_batch)
        matcher.freeze(recipe.frozen_blocks)

        def cache_of(captioned: Sequence[CaptionedVideo], sampling: Sampling) -> FrameCache:
            reader = FrameReader(sampling, clip.framing, hardware.timeout_seconds)
            paths = [video.path for video in captioned]
            return FrameCache(Path(resources.cache or folder / "frames"), paths, reader)

        caches = cache_of(videos, recipe.cache_sampling), cache_of(val_videos, RETRIEVAL_SAMPLING)
        _check_disk_budget(caches, resources.cache_gb)
        identity = _identity(recipe, start, videos, val_videos, caches)
        run = _Run(
            RunFolder(folder, identity, clip, seen_before, tuned_on),
            matcher,
            Batches(videos, caches[0], matcher.tokenize, recipe, process),
            val_videos,
            caches[1],
            process,
        )
        run.begin(Start.FROM_WEIGHTS if vtm else Start.FRESH, overwrite)
        stop_signal = 0
        if run.progress.step < len(run.batches):
            for cache in caches:
                cache.fill(process, hardware.decoders)
            stops = until_the_end.enter_context(StopRequests())
            stop_signal = run.advance(recipe.learning_rate, resources.save_minutes * 60, stops)
    obey(stop_signal)
    return folder / BEST_NAME


@dataclass
class _Run:
    """The training loop. Only the main process validates, logs and saves."""

    folder: RunFolder
    matcher: Matcher
    batches: Batches
    val_videos: Sequence[CaptionedVideo]
    val_cache: FrameCache
    process: Process

    def begin(self, start: Start, overwrite: bool) -> None:
        """Resume if the folder holds this run, and otherwise start as ``start`` says."""
        self.updater = MatcherUpdater(self.matcher)
        resumed = self.folder.resume(self.updater, overwrite)
        self.progress = resumed or Progress()
        check_same_step(self.progress.step, self.folder.path)
        if not self.process.is_main:
            return
        if resumed:
            self.folder.save_results(resumed)
        logger.info(
            "Start: %s. %d steps of %d pairs, %d already done",
            (Start.RESUMED if resumed else start).value,
            *(len(self.batches), self.batches.batch_size, self.progress.step),
        )

    def advance(self, peak_rate: float, save_seconds: float, stops: StopRequests) -> int:
        """Train to the end and return 0, or until a signal comes and return its number."""
        progress, n_steps = self.progress, len(self.batches)
        if self.val_videos and not progress.history and self.process.is_main:
            self._record({"epoch": 0})
            self.folder.save(self.updater, progress)
        saved_at, stop_signal = time.monotonic(), 0
        hide = None if self.process.is_main else True
        batches = self.batches.from_step(progress.step)
        bar = tqdm(batches, "Training", n_steps, initial=progress.step, unit="step", disable=hide)
        with logging_redirect_tqdm(), closing(batches), bar:
            for batch in bar:
                rate = peak_rate * rate_factor(progress.step, n_steps)
                progress.losses.append(self.updater.update(batch, rate))
                progress.step += 1
                stop_signal = stops.agreed(self.matcher.device)
                epoch, into_next = divmod(progress.step, self.batches.steps_per_epoch)
                is_due = stop_signal or not into_next or time.monotonic() - saved_at >= save_seconds
                if is_due and self.process.is_main:
                    if not into_next:
                        self._record({"epoch": epoch, "loss": fmean(progress.losses)})
                        progress.losses.clear()
                    self.folder.save(self.updater, progress)
                    saved_at = time.monotonic()
                if stop_signal:
                    break
        if self.process.is_main:
            self._report_end()
        return stop_signal

    def _record(self, epoch: Epoch) -> None:
        parts = [f"loss {epoch['loss']:.3f}"] if "loss" in epoch else []
        if self.val_videos:
            scores = validate(self.matcher, self.val_videos, self.val_cache)
            epoch.update(scores)
            parts += [f"{way} R@1 {of_way['R@1']:.1f}" for way, of_way in scores.items()]
        self.progress.history.append(epoch)
        logger.info("Epoch %d: %s", epoch["epoch"], ", ".join(parts).replace("_", "-"))

    def _report_end(self) -> None:
        if self.progress.step < len(self.batches):
            logger.warning(
                "Saved step %d of %d in %s; the same command resumes from there",
                *(self.progress.step, len(self.batches), self.folder.path / LAST_NAME),
            )
        elif self.folder.kept_epoch == 0:
            logger.warning("No epoch beat the starting weights, so %s holds those", BEST_NAME)


def _identity(
    recipe: Recipe,
    start: BackboneId,
    videos: Sequence[CaptionedVideo],
    val_videos: Sequence[CaptionedVideo],
    caches: Sequence[FrameCache],
) -> Identity:
    def described(data: Sequence[CaptionedVideo]) -> str:
        return f"of {len(data)} videos ({short_digest([(x.id, x.captions) for x in data])})"

    return {
        **{f"--{key.replace('_', '-')}": value for key, value in asdict(recipe).items()},
        "starting weights": start.digest[:12],
        "training data": described(videos),
        "validation data": described(val_videos),
        "video files": short_digest([cache.fingerprints for cache in caches]),
    }


def _check_disk_budget(caches: Sequence[FrameCache], budget_gb: float) -> None:
    needed_gb = sum(cache.max_bytes for cache in caches) / 1e9
    if needed_gb > budget_gb:
        raise InputError(
            f"the decoded frames may take {needed_gb:.3g} GB, and --cache-gb is {budget_gb:g}; "
            "raise it, or lower --cached-frames"
        )
