"""``onmt_translate -data_type vec``: a list of feature files in, plain-text captions out."""

import io
import logging
import os
import time
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from onmt.translate import GNMTGlobalScorer
from onmt.utils.misc import report_matrix
from onmt.utils.parse import ArgumentParser

from onmt_clip4cap.compute.devices import choose_device, choose_inference_dtype
from onmt_clip4cap.corpora.lists import locate_features
from onmt_clip4cap.decoding.loading import LoadedModel, load_ensemble
from onmt_clip4cap.errors import InputError, host_checks
from onmt_clip4cap.features import read_features
from onmt_clip4cap.generation.defaults import ALPHA, BATCH_SIZE, LENGTH_PENALTY, max_length_for
from onmt_clip4cap.generation.search import Search, batch_size_for, is_all_clip4cap
from onmt_clip4cap.generation.stepping import Hypothesis
from onmt_clip4cap.storage.text import read_names
from onmt_clip4cap.storage.writing import written_aside
from onmt_clip4cap.training.given_options import unset_options
from onmt_clip4cap.training.leaks import describe_leak, video_digests

logger = logging.getLogger(__name__)

Lines = str | Sequence[str | bytes]  # a file's name, or its lines


class CaptionTranslator(Search):
    """What OpenNMT-py's ``build_translator`` returns for ``vec`` data."""

    loaded: LoadedModel
    allows_tuned_videos: bool

    @classmethod
    def load(cls, opt: Namespace, **kwargs: Any) -> "CaptionTranslator":
        _check_options(opt)
        device = choose_device(f"cuda:{opt.gpu}" if opt.gpu >= 0 else "cpu")
        loaded = load_ensemble(opt.models, device, opt.avg_raw_probs)
        if "max_length" in unset_options(opt):
            opt.max_length = max_length_for(loaded.opt)
        if is_all_clip4cap(loaded.model):
            _apply_clip4cap_defaults(opt, device)
        scorer = GNMTGlobalScorer.from_opt(opt)
        with host_checks():
            self = cls.from_opt(loaded.model, loaded.fields, opt, loaded.opt, scorer, **kwargs)
        self.loaded, self.allows_tuned_videos = loaded, opt.allow_tuned_videos
        if self.is_clip4cap:
            precision = "fp32" if opt.fp32 else "int8" if opt.int8 else "auto"
            self.dtype = choose_inference_dtype(precision, device)
        if opt.consensus:
            self.consensus = loaded.consensus(opt.consensus, **_given_sampling_options(opt))
        return self

    def translate(
        self,
        src: Lines,
        tgt: Lines | None = None,
        src_dir: str | None = None,
        batch_size: int = BATCH_SIZE,
        batch_type: str = "sents",
        attn_debug: bool = False,
        **_: object,
    ) -> tuple[list[list[float]], list[list[str]]]:
        """Write, and return, the ``n_best`` scores and captions of each video in ``src``."""
        start_time = time.monotonic()
        source = src if isinstance(src, str) else "the video list"
        paths = locate_features([line for line in _lines(src) if line], src_dir or "", source)
        if not paths:
            raise InputError(f"{source} lists no videos")
        self.loaded.check_origin(paths, None if self.allows_tuned_videos else "-allow_tuned_videos")
        targets = self._encode_targets(_lines(tgt), len(paths)) if tgt else []
        if batch_type == "tokens":
            batch_size = max(batch_size // 3, 1)  # stock OpenNMT-py counts a video as three

        results: list[list[Hypothesis]] = []
        gold_scores: list[float] = []
        digests = []
        for first in range(0, len(paths), batch_size):
            rows = slice(first, first + batch_size)
            features = [read_features(path) for path in paths[rows]]
            digests.append(video_digests(features))
            videos = list(map(self.loaded.fit_video, features, paths[rows]))
            hypotheses, scores = self.search(videos, targets[rows], attn_debug)
            results += hypotheses
            gold_scores += scores

        names = [path.name for path in paths]
        trained_videos, model = self.loaded.provenance.trained_videos, self.loaded.source
        if leak := describe_leak(np.concatenate(digests), names, trained_videos, model):
            logger.warning("%s", leak)

        captions = [[self.vocabulary.decode(x.token_ids) for x in best] for best in results]
        for i, path in enumerate(paths):
            # Always n_best lines a video, so that the output stays in step with the list.
            lines = captions[i] + [""] * (self.n_best - len(captions[i]))
            self.out_file.write("".join(f"{line}\n" for line in lines))
            if self.verbose:
                self._log_video(
                    i + 1, path.name, results[i], targets[i : i + 1], gold_scores[i : i + 1]
                )
            if attn_debug:
                self._log_attention(results[i][0])
        self.out_file.flush()
        self._log_totals([best[0] for best in results], targets, gold_scores, start_time)
        return [[x.score for x in best] for best in results], captions

    def _encode_targets(self, captions: list[str], n_videos: int) -> list[list[int]]:
        if len(captions) != n_videos:
            raise InputError(f"-src lists {n_videos} videos but -tgt has {len(captions)} lines")
        targets = self.vocabulary.encode(captions)
        if self.max_tokens:
            longest = max(map(len, targets)) + 1
            if longest >= self.max_tokens:
                raise InputError(f"-tgt has a caption past the model's {self.max_tokens} tokens")
            if self.tgt_prefix:  # which lengthens the search by the prefix
                self.max_length = min(self.max_length, self.max_tokens - longest)
        return targets

    def _log_video(
        self,
        number: int,
        name: str,
        best: list[Hypothesis],
        targets: list[list[int]],
        gold_scores: list[float],
    ) -> None:
        decode = self.vocabulary.decode
        lines = ["", f"SENT {number}: {name}"]
        lines += [f"PRED {number}: {decode(best[0].token_ids)}", f"PRED SCORE: {best[0].score:.4f}"]
        for ids, score in zip(targets, gold_scores, strict=True):
            lines += [f"GOLD {number}: {decode(ids)}", f"GOLD SCORE: {score:.4f}"]
        if len(best) > 1:
            lines += ["", "BEST HYP:", *(f"[{x.score:.4f}] {decode(x.token_ids)}" for x in best)]
        self._log("\n".join(lines) + "\n")

    def _log_attention(self, hypothesis: Hypothesis) -> None:
        assert hypothesis.attention is not None
        frames = [str(frame) for frame in range(hypothesis.attention.shape[1])]
        tokens = [self.vocabulary.tokens[i] for i in hypothesis.token_ids]
        self._log(report_matrix(frames, tokens, hypothesis.attention.tolist()))

    def _log_totals(
        self,
        best: list[Hypothesis],
        targets: list[list[int]],
        gold_scores: list[float],
        start_time: float,
    ) -> None:
        n_tokens = sum(token != self.vocabulary.end_id for x in best for token in x.token_ids)
        if self.report_score:
            self._log(
                self._report_score("PRED", torch.tensor(sum(x.score for x in best)), n_tokens)
            )
            if targets:
                n_gold = sum(len(ids) + 1 for ids in targets)
                self._log(self._report_score("GOLD", torch.tensor(sum(gold_scores)), n_gold))
        if self.report_time:
            seconds = time.monotonic() - start_time
            self._log(f"Total translation time (s): {seconds:f}")
            self._log(f"Average translation time (s): {seconds / len(best):f}")
            self._log(f"Tokens per second: {n_tokens / seconds:f}")


def translate(opt: Namespace) -> None:
    """Caption ``opt.src``. ``opt.output`` is replaced only once every video is done."""
    captions = io.StringIO()
    translator = CaptionTranslator.load(opt, out_file=captions, logger=logger)
    with written_aside(opt.output) as output:
        translator.translate(
            opt.src, opt.tgt, opt.src_dir, opt.batch_size, opt.batch_type, opt.attn_debug
        )
        output.write(captions.getvalue().encode())


def _apply_clip4cap_defaults(opt: Namespace, device: torch.device) -> None:
    unset = unset_options(opt)
    if "batch_size" in unset:
        opt.batch_size = batch_size_for(device)
    if "length_penalty" in unset:
        opt.length_penalty = LENGTH_PENALTY
    if "alpha" in unset and opt.length_penalty == LENGTH_PENALTY:
        opt.alpha = ALPHA


def _given_sampling_options(opt: Namespace) -> dict[str, Any]:
    names = {"top_k": "random_sampling_topk", "temperature": "random_sampling_temp", "seed": "seed"}
    unset = unset_options(opt)
    return {name: getattr(opt, option) for name, option in names.items() if option not in unset}


def _lines(source: Lines) -> list[str]:
    if isinstance(source, str):
        return read_names(source)
    return [os.fsdecode(line).strip() for line in source]


def _check_options(opt: Namespace) -> None:
    with host_checks():
        ArgumentParser.validate_translate_opts(opt)
    for is_wrong, message in [
        (min(opt.batch_size, opt.max_length) < 1, "-batch_size and -max_length must be 1 or more"),
        (
            not 1 <= opt.n_best <= (opt.consensus or opt.beam_size),
            "-n_best must be from 1 to -beam_size, or to the number of -consensus samples",
        ),
        (opt.block_ngram_repeat and opt.beam_size == 1, "-block_ngram_repeat needs beam search"),
        (
            opt.consensus and (opt.tgt or opt.attn_debug or opt.block_ngram_repeat),
            "-consensus cannot be used with -tgt, -attn_debug or -block_ngram_repeat",
        ),
        (opt.tgt_prefix and not opt.tgt, "-tgt_prefix needs -tgt"),
        (
            opt.report_align or opt.align_debug or opt.dump_beam,
            "-report_align, -align_debug and -dump_beam cannot be used with video features",
        ),
    ]:
        if is_wrong:
            raise InputError(message)
