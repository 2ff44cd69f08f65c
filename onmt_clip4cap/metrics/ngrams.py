"""Counting n-grams and finding those that captions share, for many captions at once.

An n-gram is known by a 64-bit hash of its words, so counts from different corpora can be compared
with no shared vocabulary. Among ten million n-grams, the chance of any collision is 3 in a million.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import blake2b
from itertools import chain
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Hashes: TypeAlias = NDArray[np.uint64]

MAX_ORDER = 4
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class NgramCounts:
    """A sparse table of how often each caption holds each n-gram of one order.

    Attributes:
        hashes: ``(n_distinct,)`` the distinct n-grams, sorted.
        ngram: ``(n_entries,)`` each entry's index in ``hashes``.
        caption: ``(n_entries,)`` each entry's caption.
        count: ``(n_entries,)`` how often that caption holds that n-gram.
        cell: ``(n_entries,)`` ``ngram * n_captions + caption``, by which entries are sorted.
    """

    hashes: Hashes
    ngram: Integers
    caption: Integers
    count: Integers
    cell: Integers
    n_captions: int

    def entries(self, ngram: Integers, first: Integers, end: Integers) -> tuple[Integers, Integers]:
        """Pair each query with the entries of its n-gram in captions ``first`` to ``end - 1``."""
        row = ngram * self.n_captions
        return expand_ranges(self.cell.searchsorted(row + first), self.cell.searchsorted(row + end))


def count_ngrams(captions: Sequence[str], lengths: Integers) -> Iterator[NgramCounts]:
    """Count the unigrams, bigrams and so on, up to ``MAX_ORDER``, of captions of these lengths."""
    words = np.fromiter(map(_hash_word, chain.from_iterable(map(str.split, captions))), np.uint64)
    owner = np.repeat(np.arange(len(captions)), lengths)
    windows = words  # windows[i] is the hash of the n-gram that starts at word i
    for n in range(1, MAX_ORDER + 1):
        first_owner = owner[: len(windows)]
        in_one_caption = first_owner == owner[n - 1 :]
        yield _tabulate(windows[in_one_caption], first_owner[in_one_caption], len(captions))
        windows = windows[:-1] * _ODD_MULTIPLIER + words[n:]


def locate(hashes: Hashes, known: Hashes) -> Integers:
    """Give each hash's index in the sorted array ``known``, or -1 where it is absent."""
    if not len(known):
        return np.full(len(hashes), -1)
    index = known.searchsorted(hashes).clip(max=len(known) - 1)
    return np.where(known[index] == hashes, index, -1)


def expand_ranges(starts: Integers, ends: Integers) -> tuple[Integers, Integers]:
    """List every ``(i, j)`` with ``starts[i] <= j < ends[i]``, in order, as two arrays."""
    sizes = ends - starts
    i = np.repeat(np.arange(len(sizes)), sizes)
    return i, np.arange(len(i)) + np.repeat(ends - sizes.cumsum(), sizes)


@cache
def _hash_word(word: str) -> int:
    # Unlike hash(), this is the same in every process, so word weights can be stored.
    return int.from_bytes(blake2b(word.encode(), digest_size=8).digest(), "little")


def _tabulate(occurrences: Hashes, owner: Integers, n_captions: int) -> NgramCounts:
    hashes, index = np.unique(occurrences, return_inverse=True)
    cell, count = np.unique(index * n_captions + owner, return_counts=True)
    ngram, caption = np.divmod(cell, n_captions)
    return NgramCounts(hashes, ngram, caption, count, cell, n_captions)
