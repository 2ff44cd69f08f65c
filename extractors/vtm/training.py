"""Fine-tuning both of CLIP's towers to match videos with their captions (section 2.1)."""

import hashlib
import logging
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean

import torch.distributed as dist
from torch.utils.data import DataLoader
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.decoding import Decoder
from onmt_clip4cap.extractors.encoder import device_and_dtype
from onmt_clip4cap.extractors.settings import DEFAULT_HARDWARE, Hardware, Sampling
from onmt_clip4cap.extractors.vtm.batches import Batches
from onmt_clip4cap.extractors.vtm.captioned import CaptionedVideo
from onmt_clip4cap.extractors.vtm.evaluation import check_unseen, validate
from onmt_clip4cap.extractors.vtm.frame_cache import FrameCache
from onmt_clip4cap.extractors.vtm.matcher import Matcher
from onmt_clip4cap.extractors.vtm.run_folder import BEST_NAME, Epoch, Progress, RunFolder, claimed
from onmt_clip4cap.extractors.vtm.settings import (
    DEFAULT_RECIPE,
    DEFAULT_RESOURCES,
    RETRIEVAL_SAMPLING,
    Recipe,
    Resources,
)
from onmt_clip4cap.extractors.vtm.updates import Updater, rate_factor
from onmt_clip4cap.extractors.vtm.weights import load_weights
from onmt_clip4cap.processes import Process, process_group
from onmt_clip4cap.storage import PathLike

logger = logging.getLogger(__name__)

GPU_LOADERS = 4  # processes that prepare batches while a GPU works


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
) -> Path:
    """Tune CLIP, or resume the run in ``folder``, and return the file of the best weights.

    Args:
        videos: to train on, from :func:`read_captioned_videos`.
        folder: where the weights, the history and, by default, the decoded frames are kept.
        val_videos: to choose the best epoch by. Without any, the last epoch is kept.
        backbone: the open_clip model to start from; by default OpenAI's ViT-B/32.
        vtm: tuned weights to start from, in place of ``backbone``.
        recipe: the choices that decide the weights.
        resources: limits on memory, disk and lost work.
        hardware: the device, the precision and the number of decoders.
        allow_tuned_videos: validate even on videos that are trained on.
    """
    if hardware.precision == "int8":
        raise InputError("int8 cannot be trained in; use --precision auto or fp32")
    folder = Path(folder)
    device, dtype = device_and_dtype(hardware)
    with process_group(device) as process, claimed(folder) if process.is_main else nullcontext():
        clip, start = load_weights(backbone, vtm)
        if start.tuned_on is None:
            logger.warning("%s does not say which videos tuned it; only ours are recorded", start)
        tuned_on = tuple({*(start.tuned_on or ()), *(video.id for video in videos)})
        if val_videos:
            tuned = replace(start, vtm=str(folder / BEST_NAME), tuned_on=tuned_on)
            check_unseen(tuned, val_videos, allow_tuned_videos)
        matcher = Matcher(clip, device, dtype, resources.micro_batch)
        matcher.freeze(recipe.frozen_blocks)

        def cache_of(captioned: Sequence[CaptionedVideo], sampling: Sampling) -> FrameCache:
            decoder = Decoder(sampling, clip.framing, hardware.timeout_seconds)
            paths = [video.path for video in captioned]
            return FrameCache(Path(resources.cache or folder / "frames"), paths, decoder)

        caches = cache_of(videos, recipe.cache_sampling), cache_of(val_videos, RETRIEVAL_SAMPLING)
        _check_disk_budget(caches, resources.cache_gb)
        identity = {
            **{f"--{key.replace('_', '-')}": value for key, value in asdict(recipe).items()},
            "starting weights": start.digest[:12],
            "training data": _describe(videos),
            "validation data": _describe(val_videos),
        }
        run = _Run(
            RunFolder(folder, clip, tuned_on, identity),
            matcher,
            Batches(videos, caches[0], matcher.tokenize, recipe, process),
            val_videos,
            caches[1],
            process,
        )
        if run.progress.step < len(run.batches):
            for cache in caches:
                cache.fill(process, hardware.decoders)
            run.finish(recipe.learning_rate, resources.save_minutes * 60)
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

    def __post_init__(self) -> None:
        self.updater = Updater(self.matcher)
        self.progress = self.folder.resume(self.updater)
        _check_same_step(self.progress, self.folder.path)
        if self.process.is_main:
            logger.info(
                "%d steps of %d pairs, %d already done",
                len(self.batches),
                self.batches.batch_size,
                self.progress.step,
            )

    def finish(self, peak_rate: float, save_seconds: float) -> None:
        progress, n_steps = self.progress, len(self.batches)
        if progress.step == 0 and self.val_videos and self.process.is_main:
            self._record({"epoch": 0})
        saved_at = time.monotonic()
        with logging_redirect_tqdm():
            for batch in self._remaining_batches():
                rate = peak_rate * rate_factor(progress.step, n_steps)
                progress.losses.append(self.updater.update(batch, rate))
                progress.step += 1
                ends_epoch = progress.step % self.batches.steps_per_epoch == 0
                if not self.process.is_main:
                    continue
                if ends_epoch:
                    self._end_epoch()
                if ends_epoch or time.monotonic() - saved_at >= save_seconds:
                    self.folder.save_last(self.updater, progress)
                    saved_at = time.monotonic()

    def _remaining_batches(self) -> tqdm:
        done, n_steps = self.progress.step, len(self.batches)
        is_gpu = self.matcher.device.type == "cuda"
        loader = DataLoader(
            self.batches,
            batch_size=None,
            sampler=range(done, n_steps),
            num_workers=GPU_LOADERS if is_gpu else 0,
            pin_memory=is_gpu,
        )
        hide = None if self.process.is_main else True
        return tqdm(loader, "Training", n_steps, initial=done, unit="step", disable=hide)

    def _end_epoch(self) -> None:
        progress = self.progress
        number = progress.step // self.batches.steps_per_epoch
        self._record({"epoch": number, "loss": fmean(progress.losses)})
        progress.losses.clear()
        trained = (epoch for epoch in progress.history if epoch["epoch"] > 0)
        if max(trained, key=_merit)["epoch"] == number:
            self.folder.save_best()
        if progress.step == len(self.batches) and max(progress.history, key=_merit)["epoch"] == 0:
            logger.warning("No epoch did better on the validation videos than the starting weights")

    def _record(self, epoch: Epoch) -> None:
        parts = [f"loss {epoch['loss']:.3f}"] if "loss" in epoch else []
        if self.val_videos:
            scores = validate(self.matcher, self.val_videos, self.val_cache)
            epoch.update(scores)
            parts += [f"{way} R@1 {of_way['R@1']:.1f}" for way, of_way in scores.items()]
        self.progress.history.append(epoch)
        self.folder.save_history(self.progress.history)
        logger.info("Epoch %d: %s", epoch["epoch"], ", ".join(parts).replace("_", "-"))


def _merit(epoch: Epoch) -> tuple[float, ...]:
    """Order epochs by text-to-video R@1, as CLIP4Clip does, then by mean rank, then by age."""
    scores = epoch.get("text_to_video")
    return (scores["R@1"], -scores["MnR"], epoch["epoch"]) if scores else (epoch["epoch"],)


def _describe(videos: Sequence[CaptionedVideo]) -> str:
    content = repr([(video.id, video.captions) for video in videos])
    return f"of {len(videos)} videos ({hashlib.sha256(content.encode()).hexdigest()[:12]})"


def _check_disk_budget(caches: Sequence[FrameCache], budget_gb: float) -> None:
    needed_gb = sum(cache.max_bytes for cache in caches) / 1e9
    if needed_gb > budget_gb:
        raise InputError(
            f"the decoded frames may take {needed_gb:.3g} GB, and --cache-gb is {budget_gb:g}; "
            "raise it, or lower --cached-frames"
        )


def _check_same_step(progress: Progress, folder: Path) -> None:
    if dist.is_initialized():
        steps = [0] * dist.get_world_size()
        dist.all_gather_object(steps, progress.step)
        if len(set(steps)) > 1:
            raise InputError(f"to resume, every machine must see the same {folder}")
