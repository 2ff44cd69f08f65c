"""The file that ``onmt_train -lexicon`` reads."""

import hashlib
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from onmt.models import NMTModel

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.model.growth import add_tokens
from onmt_clip4cap.model.lexicon import N_HINTS
from onmt_clip4cap.model.vocabulary import Vocabulary

ARRAYS = ("words", "embeddings", "offsets")


@dataclass(frozen=True)
class WordList:
    """A word's score is its embedding times the mean of a video's unit frames, plus its offset."""

    source: str
    words: list[str]
    embeddings: np.ndarray  # (n_words, dim)
    offsets: np.ndarray  # (n_words,)

    @classmethod
    def read(cls, path: str) -> Self:
        try:
            with np.load(path, allow_pickle=False) as arrays:
                words, *numbers = (arrays[name] for name in ARRAYS)
            embeddings, offsets = (x.astype(np.float32) for x in numbers)
        except Exception as error:  # a damaged archive can raise nearly anything
            raise InputError(f"{path} is not a .npz of {', '.join(ARRAYS)}: {error}") from error
        if not (embeddings.ndim == 2 and words.shape == offsets.shape == embeddings.shape[:1]):
            raise InputError(f"{path} needs one row of embeddings, and one offset, for each word")
        if not (np.isfinite(embeddings).all() and np.isfinite(offsets).all()):
            raise InputError(f"{path} holds NaN or infinite values")
        entries = [" ".join(str(word).split()) for word in words]
        if odd := [x for x in entries if not 1 <= len(x.split()) <= 2]:
            raise InputError(f"{path} has the entry {odd[0]!r}; each must be one word or two")
        if len(entries) < N_HINTS:
            raise InputError(f"{path} has {len(entries)} words; a lexicon needs {N_HINTS} or more")
        return cls(path, entries, embeddings, offsets)

    def __str__(self) -> str:
        content = (
            "\n".join(self.words).encode() + self.embeddings.tobytes() + self.offsets.tobytes()
        )
        return f"a lexicon of {len(self.words)} words ({hashlib.sha256(content).hexdigest()[:12]})"

    def added_to(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Return fields whose vocabulary has a token for each word."""
        if Vocabulary(fields).is_wordpiece:
            raise InputError("-lexicon copies whole words; prepare the data without -wordpiece")
        fields = deepcopy(fields)
        add_tokens(fields["tgt"].base_field, self.words)
        return fields

    def load_into(self, model: NMTModel, fields: dict[str, Any]) -> None:
        ids = {token: i for i, token in enumerate(Vocabulary(fields).tokens)}
        token_ids = torch.tensor([ids[word] for word in self.words])
        model.decoder.lexicon.fill(token_ids, *map(torch.tensor, (self.embeddings, self.offsets)))
