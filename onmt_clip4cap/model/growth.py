"""Giving a trained model the words of new data."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from onmt_clip4cap.model.vocabulary import Vocabulary, words

# The weights, ours and stock ones, that have a row a token.
_BY_TOKEN = {
    "model": ("decoder.word_lut.weight", "decoder.embeddings.make_embedding.emb_luts.0.weight"),
    "generator": ("weight", "bias", "0.weight", "0.bias"),
}


def grown_fields(
    fields: dict[str, Any], data_fields: dict[str, Any], captions: Sequence[str]
) -> dict[str, Any]:
    """Return a model's fields with the captions' new words after its own, the commonest first.

    Words that the data's own vocabulary leaves out, as too rare, stay out.
    """
    fields = deepcopy(fields)
    field, data_field = fields["tgt"].base_field, data_fields["tgt"].base_field
    field.tokenize = data_field.tokenize  # which has -tgt_seq_length_trunc
    ours, theirs = Vocabulary(fields), Vocabulary(data_fields)
    counts = Counter(word for caption in captions for word in words(caption, field))
    candidates = [word for word, _ in counts.most_common()]
    if ours.is_wordpiece:
        candidates = _letters_of(candidates, ours, field.lower)
    elif not theirs.is_wordpiece:
        wanted = {token.lower() for token in theirs.tokens}
        candidates = [word for word in candidates if word.lower() in wanted]
    add_tokens(field, candidates)
    return fields


def add_tokens(field: Any, tokens: Sequence[str]) -> None:
    """Put the tokens that a target field lacks after its own."""
    known = set(field.vocab.itos)
    for token in (x for x in dict.fromkeys(tokens) if x not in known):
        field.vocab.stoi[token] = len(field.vocab.itos)
        field.vocab.itos.append(token)


def _letters_of(texts: Sequence[str], pieces: Vocabulary, is_uncased: bool) -> list[str]:
    """Return word pieces of one letter, with which to spell the texts that ``pieces`` cannot."""
    pairs = zip(texts, pieces.encode(texts), strict=True)
    letters = "".join(text for text, ids in pairs if pieces.unknown_id in ids)
    if is_uncased:  # BERT's tokenizer then drops accents too
        decomposed = unicodedata.normalize("NFD", letters)
        letters = "".join(x for x in decomposed if unicodedata.category(x) != "Mn")
    return [prefix + letter for letter in letters for prefix in ("", "##")]


def grown(checkpoint: Mapping[str, Any], n_tokens: int) -> dict[str, Any]:
    """Return a checkpoint's weights, if any, for a vocabulary that may have grown."""
    return {
        part: {k: _with_rows(x, n_tokens) if k in names else x for k, x in checkpoint[part].items()}
        for part, names in _BY_TOKEN.items()
        if checkpoint
    }


def _with_rows(weights: Tensor, n_rows: int) -> Tensor:
    """A new token starts as the mean of the old ones, which hardly changes any caption."""
    mean = weights.float().mean(dim=0)
    return torch.cat([weights.float(), mean.expand(n_rows - len(weights), *mean.shape)])
