"""Searching for the captions of feature sequences, with any ``vec`` model or ensemble."""

import logging
import sys
from collections.abc import Sequence
from copy import copy
from functools import partial
from types import SimpleNamespace
from typing import Any, Self

import torch
from onmt.decoders.ensemble import EnsembleGenerator
from onmt.models import NMTModel
from onmt.translate import GNMTGlobalScorer, Translator
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from onmt_clip4cap.compute.devices import mixed_precision
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.generation.beam_search import BeamSearch
from onmt_clip4cap.generation.consensus import Consensus
from onmt_clip4cap.generation.defaults import (
    ALPHA,
    BATCH_SIZE,
    BEAM_SIZE,
    GPU_BATCH_SIZE,
    LENGTH_PENALTY,
)
from onmt_clip4cap.generation.sampling import Sampler
from onmt_clip4cap.generation.stepping import Hypothesis, Stepper, TokenRules, ensemble_mean
from onmt_clip4cap.model.decoder import Clip4CapDecoder
from onmt_clip4cap.model.inference import for_inference
from onmt_clip4cap.model.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

SAMPLES_FOR_A_VIDEO = 16  # a batch's size, times this, is how many consensus draws at once


def batch_size_for(device: torch.device) -> int:
    return BATCH_SIZE if device.type == "cpu" else GPU_BATCH_SIZE


def members_of(model: NMTModel) -> list[NMTModel]:
    """Return an ensemble's models, or the one model."""
    return list(getattr(model, "models", [model]))


def is_all_clip4cap(model: NMTModel) -> bool:
    return all(isinstance(member.decoder, Clip4CapDecoder) for member in members_of(model))


class _SummingGenerator(EnsembleGenerator):
    """OpenNMT-py's own would stack the scores of all the models."""

    def forward(self, hidden: Sequence[Tensor], *copy_inputs: Any, **named: Any) -> Tensor:
        pairs = zip(self.model_generators, hidden, strict=True)
        each = (generator(states, *copy_inputs, **named) for generator, states in pairs)
        return ensemble_mean(each, self._raw_probs)


class Search(Translator):
    """OpenNMT-py's translator, with a faster search for the cases that allow it.

    Stock models, sampling, and options that need attention or a given caption use OpenNMT-py's
    own search, through the interface that the clip4cap encoder and decoder also offer. The
    faster search keeps the weights that it first finds: make a new translator after training.
    """

    def __init__(self, model: NMTModel, fields: dict[str, Any], *args: Any, **kwargs: Any):
        super().__init__(model, fields, *args, **kwargs)
        self.vocabulary = vocabulary = Vocabulary(fields)
        self.members = members_of(model)
        if isinstance(stock := model.generator, EnsembleGenerator):
            model.generator = _SummingGenerator(stock.model_generators, stock._raw_probs)
        ours = [x.decoder for x in self.members if isinstance(x.decoder, Clip4CapDecoder)]
        self.is_clip4cap = is_all_clip4cap(model)
        self.device, self.dtype = next(model.parameters()).device, torch.float32
        self._quick: dict[torch.dtype, list[NMTModel]] = {}
        self.max_tokens = min((x.positions.table.num_embeddings for x in ours), default=None)
        self.max_length: int = min(self.max_length, self.max_tokens or self.max_length)
        self.sample_from_topk: int = min(self.sample_from_topk, len(vocabulary.tokens))
        self.banned_ids = vocabulary.not_words if ours else []
        self.consensus: Consensus | None = None  # takes the place of beam search
        self._most_videos = sys.maxsize  # at once; falls when the device runs out of memory

    @classmethod
    def with_defaults(
        cls, model: NMTModel, fields: dict[str, Any], dtype: torch.dtype, **options: int
    ) -> Self:
        """Search as ``onmt_translate`` does when given only these options."""
        scorer = GNMTGlobalScorer(alpha=0, beta=0, length_penalty="none", coverage_penalty="none")
        options.setdefault("beam_size", BEAM_SIZE)
        search = cls(model, fields, None, None, global_scorer=scorer, **options)
        if search.is_clip4cap:
            search.dtype = dtype
            search.global_scorer = GNMTGlobalScorer(ALPHA, 0, LENGTH_PENALTY, "none")
        return search

    def best_captions(self, videos: Sequence[Tensor]) -> list[str]:
        """Return one plain-text caption for each ``(n_frames, dim)`` video."""
        return [self.vocabulary.decode(x[0].token_ids) for x in self._in_batches(videos)]

    def best_hypotheses(self, videos: Sequence[Tensor], n_best: int) -> list[list[Hypothesis]]:
        """Return up to ``n_best`` for each video, with a beam that is widened to hold them."""
        wider = copy(self)
        wider.n_best, wider.beam_size = n_best, max(n_best, self.beam_size)
        return wider._in_batches(videos)

    def log_probability(self, hypothesis: Hypothesis) -> float:
        """Return a hypothesis's score without its length penalty."""
        penalty = None if self.consensus else self._beam_search().length_penalty
        return hypothesis.score * (penalty(1 + len(hypothesis.token_ids)) if penalty else 1)

    def _in_batches(self, videos: Sequence[Tensor]) -> list[list[Hypothesis]]:
        size = batch_size_for(self.device) if self.is_clip4cap else BATCH_SIZE
        batches = (videos[first : first + size] for first in range(0, len(videos), size))
        return [hypotheses for batch in batches for hypotheses in self.search(batch)[0]]

    def search(
        self,
        videos: Sequence[Tensor],
        targets: Sequence[list[int]] | None = None,
        with_attention: bool = False,
    ) -> tuple[list[list[Hypothesis]], list[float]]:
        """Return each video's ``n_best`` hypotheses, and each target's log-probability.

        A batch that does not fit the device's memory is halved, for this call and later ones.
        """
        hypotheses: list[list[Hypothesis]] = []
        gold_scores: list[float] = []
        while len(hypotheses) < len(videos):
            rows = slice(len(hypotheses), len(hypotheses) + self._most_videos)
            try:
                found, scores = self._search(videos[rows], (targets or [])[rows], with_attention)
            except torch.OutOfMemoryError:
                self._take_fewer_than(len(videos[rows]))
            else:
                hypotheses += found
                gold_scores += scores
        return hypotheses, gold_scores

    def _take_fewer_than(self, n_videos: int) -> None:
        if n_videos == 1:
            raise InputError(
                f"{self.device} has too little free memory to caption one video; use fewer "
                "models, beams or samples, or another device"
            ) from None
        self._most_videos = (n_videos + 1) // 2
        logger.info("%s is out of memory; taking %d videos at once", self.device, self._most_videos)

    def _search(
        self, videos: Sequence[Tensor], targets: Sequence[list[int]], with_attention: bool
    ) -> tuple[list[list[Hypothesis]], list[float]]:
        device = self.device
        needs_host = (
            not self.is_clip4cap
            or targets
            or with_attention
            or self.sample_from_topk != 1
            or self.block_ngram_repeat
            or self.ratio
            or self.global_scorer.has_cov_pen
        )
        with torch.no_grad(), mixed_precision(device, self.dtype):
            if self.consensus:
                return self._agree(videos, self.consensus), []
            if needs_host:
                return self.host_search([x.to(device) for x in videos], targets, with_attention)
            return self._beam_search()(self._stepper(videos)), []

    def _stepper(self, videos: Sequence[Tensor]) -> Stepper:
        averages_probabilities = getattr(self.model.generator, "_raw_probs", False)
        if self.dtype not in self._quick:
            self._quick[self.dtype] = [for_inference(x, self.dtype) for x in self.members]
        return Stepper.encoding(self._quick[self.dtype], videos, averages_probabilities)

    def _tokens(self) -> TokenRules:
        return TokenRules.of(self.vocabulary, self.min_length, self.max_length)

    def _agree(self, videos: Sequence[Tensor], consensus: Consensus) -> list[list[Hypothesis]]:
        if not self.is_clip4cap:
            raise InputError("consensus needs models of the clip4cap type")
        sampler = Sampler(self._tokens(), consensus.top_k, consensus.temperature)
        draws = consensus.draws(self.max_length).to(self.device)
        size = batch_size_for(self.device) * SAMPLES_FOR_A_VIDEO // consensus.n_samples
        ranked = []
        for some in (videos[first : first + size] for first in range(0, len(videos), size)):
            samples = sampler(self._stepper(some), draws.expand(len(some), -1, -1))
            ranked += consensus.rank(samples, self.vocabulary)
        return [best[: self.n_best] for best in ranked]

    def _beam_search(self) -> BeamSearch:
        scorer = self.global_scorer
        has_penalty = scorer.has_len_pen and self.beam_size > 1
        penalty = partial(scorer.length_penalty, alpha=scorer.alpha) if has_penalty else None
        return BeamSearch(self._tokens(), self.beam_size, self.n_best, penalty)

    def host_search(
        self, videos: Sequence[Tensor], targets: Sequence[list[int]] | None, with_attention: bool
    ) -> tuple[list[list[Hypothesis]], list[float]]:
        """Search with OpenNMT-py, whose batches are padded, time-first and longest first."""
        device, vocabulary = videos[0].device, self.vocabulary
        order = sorted(range(len(videos)), key=lambda i: -len(videos[i]))
        lengths = torch.tensor([len(videos[i]) for i in order], device=device)
        src = pad_sequence([videos[i] for i in order])[:, :, None]
        batch = SimpleNamespace(batch_size=len(videos), src=(src, lengths))
        if targets:
            ids = [[vocabulary.start_id, *targets[i], vocabulary.end_id] for i in order]
            tgt = pad_sequence([torch.tensor(x) for x in ids], padding_value=vocabulary.pad_id)
            batch.tgt = tgt[:, :, None].to(device)
        try:
            results = self.translate_batch(batch, [], with_attention)
        finally:  # or the next batch would have less memory
            for member in self.members:
                member.decoder.state.clear()

        rows = torch.tensor(order).argsort().tolist()
        hypotheses = [
            [
                Hypothesis(ids.tolist(), float(score), attention if with_attention else None)
                for ids, score, attention in zip(
                    *(results[key][row] for key in ("predictions", "scores", "attention")),
                    strict=True,
                )
            ]
            for row in rows
        ]
        return hypotheses, [float(results["gold_score"][row]) for row in rows] if targets else []

    def _decode_and_generate(self, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor | None]:
        log_probabilities, attention = super()._decode_and_generate(*args, **kwargs)
        if kwargs.get("step") is not None:  # searching, not scoring a given caption
            log_probabilities[:, self.banned_ids] = -1e20
        return log_probabilities, attention
