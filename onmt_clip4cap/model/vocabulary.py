"""Captions to token ids and back, as white-space words or as BERT's word pieces."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from torchtext.data import Field
from torchtext.vocab import Vocab

from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.storage.hub import compiled, model_file
from onmt_clip4cap.storage.text import read_names

BERT_SPECIALS = {
    "pad_token": "[PAD]",
    "unk_token": "[UNK]",
    "init_token": "[CLS]",
    "eos_token": "[SEP]",
}
# The spaces that BERT's tokenizer adds: inside a word, and around punctuation.
ADDED_SPACES = re.compile(
    r"""
      (?:^|[ ])\#\#                          # uk ##ule ##le
    | [ ](?=[-/'.,!?:;%)](?:[ ]|$))          # before closing or joining punctuation
    | (?<=[-/($])[ ]                         # after opening or joining punctuation
    | (?<=')[ ](?=(?:s|t|d|m|re|ve|ll)\b)    # man ' s
    | (?<=\d[ ][.,:])[ ](?=\d)               # 3 . 5
    """,
    re.VERBOSE,
)


def use_wordpieces(field: Field, name_or_path: str) -> None:
    """Give a target field the pieces and ids of a BERT ``vocab.txt``, folder or hub name."""
    path = Path(name_or_path)
    pieces = read_names(path if path.is_file() else model_file(name_or_path, "vocab.txt"))
    if missing := [token for token in BERT_SPECIALS.values() if token not in pieces]:
        raise InputError(f"{name_or_path} is not a BERT vocabulary: it lacks {listed(missing)}")
    vars(field).update(BERT_SPECIALS)
    field.vocab = Vocab(Counter(), specials=pieces)
    # An uncased vocabulary cannot spell capitals.
    field.lower |= not any(
        piece.isascii() and piece.isalpha() and piece.istitle() for piece in pieces
    )


class Vocabulary:
    """The tokenizer that OpenNMT-py's target field describes, so that checkpoints carry it."""

    def __init__(self, fields: dict[str, Any]):
        self._field = field = fields["tgt"].base_field
        self.tokens: list[str] = field.vocab.itos
        self.is_wordpiece = field.init_token == BERT_SPECIALS["init_token"]
        self._ids = {token: i for i, token in enumerate(self.tokens)}
        self._phrases = {token for token in self.tokens if " " in token}  # a lexicon's
        self.pad_id = self._ids[field.pad_token]
        self.unknown_id = self._ids[field.unk_token]
        self.start_id = self._ids[field.init_token]
        self.end_id = self._ids[field.eos_token]
        self.not_words = [self.pad_id, self.unknown_id, self.start_id]

    def encode(self, captions: Sequence[str]) -> list[list[int]]:
        """Return each caption's ids, without the start and end tokens."""
        if self.is_wordpiece:
            id_lists = self._encode_pieces(captions)
        else:
            id_lists = (
                [self._ids.get(word, self.unknown_id) for word in self._words(caption)]
                for caption in captions
            )
        limit = self._field.tokenize.keywords["truncate"]  # -tgt_seq_length_trunc
        return [ids[:limit] for ids in id_lists]

    def decode(self, ids: Iterable[int]) -> str:
        """Return plain text, without the end token."""
        text = " ".join(self.tokens[i] for i in ids if i != self.end_id)
        return ADDED_SPACES.sub("", text) if self.is_wordpiece else text

    def _words(self, caption: str) -> list[str]:
        """Split a caption, but keep together two words that are one token ("polar bear")."""
        if not self._phrases:
            return words(caption, self._field)
        tokens: list[str] = []
        for word in words(caption, self._field):
            is_joined = tokens and f"{tokens[-1]} {word}" in self._phrases
            tokens.append(f"{tokens.pop()} {word}" if is_joined else word)
        return tokens

    def _encode_pieces(self, captions: Sequence[str]) -> Iterable[list[int]]:
        from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

        tokenizer = Tokenizer(models.WordPiece(self._ids, unk_token=self._field.unk_token))
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=self._field.lower)
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        return (encoding.ids for encoding in compiled(tokenizer).encode_batch(list(captions)))


def words(caption: str, field: Field) -> list[str]:
    """Split a caption as stock OpenNMT-py does."""
    return (caption.lower() if field.lower else caption).split()
