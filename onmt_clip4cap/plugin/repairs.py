"""Repairs to parts of OpenNMT-py that video captioning shares with translation."""

import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from onmt_clip4cap.plugin.patching import around

HOST_DEPRECATIONS = (
    r"`torch\.cuda\.amp\.\w+\(args\.\.\.\)` is deprecated",
    r"An output with one or more elements was resized",
)


def silence_deprecations() -> None:
    for message in HOST_DEPRECATIONS:
        warnings.filterwarnings("ignore", message, module=r"onmt\.")


def apply() -> None:
    _allow_safe_loading()
    _sum_greedy_scores()
    _accept_dropout_updates()

    from onmt.models import model_saver

    model_saver.torch = careful_torch()


def careful_torch() -> SimpleNamespace:
    """Stand in for ``torch`` in a module that only loads and saves: safely, and aside."""
    from onmt_clip4cap.torch_files import load_torch_file, save_torch_file

    return SimpleNamespace(load=load_torch_file, save=save_torch_file)


def _allow_safe_loading() -> None:
    from onmt_clip4cap.host_pickles import allow_host_classes

    allow_host_classes()


def _sum_greedy_scores() -> None:
    """Greedy search and sampling report only the last token's log-probability."""
    from onmt.translate import GreedySearch

    @around(GreedySearch, "_pick")
    def _(stock: Callable, search: Any, log_probs: Any) -> Any:
        token_ids, _ = stock(search, log_probs)
        scores = log_probs.gather(1, token_ids)
        if search.topk_scores is not None:
            scores += search.topk_scores[~search.is_finished.view(-1).bool()]
        return token_ids, scores


def _accept_dropout_updates() -> None:
    """``-dropout_steps`` passes one rate where transformers want two, and some parts take none."""
    from onmt.decoders import TransformerDecoder
    from onmt.encoders import MeanEncoder, TransformerEncoder
    from onmt.modules import VecEmbedding

    for stack, layers in [
        (TransformerEncoder, "transformer"),
        (TransformerDecoder, "transformer_layers"),
    ]:

        @around(stack, "update_dropout")
        def _(
            stock: Callable,
            module: Any,
            dropout: float,
            attention_dropout: float | None = None,
            layers: str = layers,
        ) -> None:
            if attention_dropout is None:
                attention_dropout = getattr(module, layers)[0].self_attn.dropout.p
            stock(module, dropout, attention_dropout)

    def update_embedding(embedding: Any, dropout: float) -> None:
        if embedding.position_encoding:
            embedding.pe.dropout.p = dropout

    VecEmbedding.update_dropout = update_embedding
    MeanEncoder.update_dropout = lambda encoder, dropout: encoder.embeddings.update_dropout(dropout)
