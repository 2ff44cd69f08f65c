"""Repairs to parts of OpenNMT-py that video captioning shares with translation."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from onmt_clip4cap.plugin.patching import around

HOST_NOISE = (
    r"`torch\.cuda\.amp\.\w+\(args\.\.\.\)` is deprecated",
    r"An output with one or more elements was resized",
    r"Sparse invariant checks",
)


@contextmanager
def importing_host() -> Iterator[None]:
    """Make ``import onmt`` quiet, and spare it torchvision, which takes half its time.

    OpenNMT-py imports torchvision for image input, then discards it unless OpenCV is there too.
    """
    for message in HOST_NOISE:
        warnings.filterwarnings("ignore", message, module=r"onmt\.")
    hides_torchvision = "torchvision" not in sys.modules and not find_spec("cv2")
    if hides_torchvision:
        sys.modules["torchvision"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        if hides_torchvision:
            del sys.modules["torchvision"]


def apply() -> None:
    from onmt.models import model_saver

    from onmt_clip4cap.storage.host_pickles import allow_host_classes

    allow_host_classes()
    _sum_greedy_scores()
    _keep_blocked_ngrams_with_their_beams()
    _accept_dropout_updates()
    model_saver.torch = careful_torch()


def careful_torch() -> SimpleNamespace:
    """Stand in for ``torch`` in a module that only loads and saves: safely, and aside."""
    from onmt_clip4cap.storage.torch_files import load_torch_file, save_torch_file

    return SimpleNamespace(load=load_torch_file, save=save_torch_file)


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


def _keep_blocked_ngrams_with_their_beams() -> None:
    """Once a video of a batch is done, ``-block_ngram_repeat`` blocks the wrong video's words."""
    from onmt.translate import BeamSearch

    @around(BeamSearch, "update_finished")
    def _(stock: Callable, search: Any) -> None:
        owners = search.batch_offset.repeat_interleave(search.beam_size).tolist()
        stock(search)
        alive = set(search.batch_offset.tolist())
        rows = zip(owners, search.forbidden_tokens, strict=False)
        search.forbidden_tokens = [blocked for owner, blocked in rows if owner in alive]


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
