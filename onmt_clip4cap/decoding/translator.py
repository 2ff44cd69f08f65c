"""Captioning feature sequences with any ``vec`` model or ensemble."""

from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from onmt.models import NMTModel
from onmt.translate import GNMTGlobalScorer, Translator
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from onmt_clip4cap.decoding.beam_search import BeamSearch, Hypothesis
from onmt_clip4cap.decoding.settings import Evaluation
from onmt_clip4cap.decoding.stepping import Stepper
from onmt_clip4cap.devices import mixed_precision
from onmt_clip4cap.model.decoder import Clip4CapDecoder
from onmt_clip4cap.model.vocabulary import Vocabulary

BATCH_SIZE = 128  # videos
# For clip4cap models. Without a penalty, beam search favours captions that say too little.
LENGTH_PENALTY, ALPHA = "wu", 1.0


def members_of(model: NMTModel) -> list[NMTModel]:
    """Return an ensemble's models, or the one model."""
    return list(getattr(model, "models", [model]))


def is_all_clip4cap(model: NMTModel) -> bool:
    return all(isinstance(member.decoder, Clip4CapDecoder) for member in members_of(model))


class CaptionTranslator(Translator):
    """OpenNMT-py's translator, with a faster search for the cases that allow it.

    Stock models, sampling, and options that need attention or a given caption use OpenNMT-py's
    own search, through the interface that the clip4cap encoder and decoder also offer.
    """

    def __init__(self, model: NMTModel, fields: dict[str, Any], *args: Any, **kwargs: Any):
        super().__init__(model, fields, *args, **kwargs)
        self.vocabulary = vocabulary = Vocabulary(fields)
        self.members = members_of(model)
        ours = [x.decoder for x in self.members if isinstance(x.decoder, Clip4CapDecoder)]
        self.is_clip4cap = is_all_clip4cap(model)
        self.dtype = torch.float32
        self.max_tokens = min((x.positions.table.num_embeddings for x in ours), default=None)
        self.max_length: int = min(self.max_length, self.max_tokens or self.max_length)
        self.sample_from_topk: int = min(self.sample_from_topk, len(vocabulary.tokens))
        not_words = [vocabulary.pad_id, vocabulary.unknown_id, vocabulary.start_id]
        self.banned_ids = not_words if ours else []

    @classmethod
    def with_defaults(
        cls, model: NMTModel, fields: dict[str, Any], dtype: torch.dtype, **options: int
    ) -> "CaptionTranslator":
        """Search as ``onmt_translate`` does when given only these options."""
        scorer = GNMTGlobalScorer(alpha=0, beta=0, length_penalty="none", coverage_penalty="none")
        translator = cls(
            model,
            fields,
            None,
            None,
            global_scorer=scorer,
            **{"beam_size": Evaluation.beam_size} | options,
        )
        if translator.is_clip4cap:
            translator.dtype = dtype
            translator.global_scorer = GNMTGlobalScorer(ALPHA, 0, LENGTH_PENALTY, "none")
        return translator

    def best_captions(self, videos: Sequence[Tensor]) -> list[str]:
        """Return one plain-text caption for each ``(n_frames, dim)`` video."""
        return [
            self.vocabulary.decode(hypotheses[0].token_ids)
            for first in range(0, len(videos), BATCH_SIZE)
            for hypotheses in self.search(videos[first : first + BATCH_SIZE])[0]
        ]

    def search(
        self,
        videos: Sequence[Tensor],
        targets: Sequence[list[int]] | None = None,
        with_attention: bool = False,
    ) -> tuple[list[list[Hypothesis]], list[float]]:
        """Return each video's ``n_best`` hypotheses, and each target's log-probability."""
        device = next(self.model.parameters()).device
        videos = [video.to(device) for video in videos]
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
            if needs_host:
                return self.host_search(videos, targets, with_attention)
            averages_probabilities = getattr(self.model.generator, "_raw_probs", False)
            return self._beam_search()(Stepper(self.members, videos, averages_probabilities)), []

    def _beam_search(self) -> BeamSearch:
        scorer = self.global_scorer
        has_penalty = scorer.has_len_pen and self.beam_size > 1
        return BeamSearch(
            self.beam_size,
            self.n_best,
            self.min_length,
            self.max_length,
            self.vocabulary.start_id,
            self.vocabulary.end_id,
            self.banned_ids,
            partial(scorer.length_penalty, alpha=scorer.alpha) if has_penalty else None,
        )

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
        results = self.translate_batch(batch, [], with_attention)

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
