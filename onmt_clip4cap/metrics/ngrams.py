"""Counting n-grams and finding those that captions share, for many captions at once.

An n-gram is known by a 64-bit hash of its words, so counts from different corpora can be compared
with no shared vocabulary. Among ten million n-grams, the chance of any collision is 3 in a million.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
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

    Entries are sorted by n-gram, then by caption.

    Attributes:
        hashes: ``(n_distinct,)`` the distinct n-grams, sorted.
        ngram: ``(n_entries,)`` each entry's index in ``hashes``.
        caption: ``(n_entries,)`` each entry's caption.
        count: ``(n_entries,)`` how often that caption holds that n-gram.
    """

    hashes: Hashes
    ngram: Integers
    caption: Integers
    count: Integers
    n_captions: int

    def entries(self, ngram: Integers, first: Integers, end: Integers) -> tuple[Integers, Integers]:
        """Pair each query with the entries of its n-gram in captions ``first`` to ``end - 1``."""
        row = ngram * self.n_captions
        return expand_ranges(
            self._cells.searchsorted(row + first), self._cells.searchsorted(row + end)
        )

    @cached_property
    def _cells(self) -> Integers:
        return self.ngram * self.n_captions + self.caption


def hash_words(words: Iterable[str]) -> Hashes:
    """Unlike ``hash``, this is the same in every process, so word weights can be stored."""
    digests = b"".join(blake2b(word.encode(), digest_size=8).digest() for word in words)
    return np.frombuffer(digests, "<u8")


def count_ngrams(words: Hashes, lengths: Integers) -> Iterator[NgramCounts]:
    """Count the unigrams, bigrams and so on, up to ``MAX_ORDER``.

    Args:
        words: ``(n_words,)`` all captions' words, end to end.
        lengths: ``(n_captions,)`` how many words each caption has.
    """
    owner = np.repeat(np.arange(len(lengths)), lengths)
    windows = words  # windows[i] is the hash of the n-gram that starts at word i
    for n in range(1, MAX_ORDER + 1):
        first_owner = owner[: len(windows)]
        in_one_caption = first_owner == owner[n - 1 :]
        yield _tabulate(windows[in_one_caption], first_owner[in_one_caption], len(lengths))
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


def starts_run(values: np.ndarray) -> NDArray[np.bool_]:
    """Mark the first value, and each that differs from the one before."""
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def _tabulate(occurrences: Hashes, owner: Integers, n_captions: int) -> NgramCounts:
    order = _stable_order(occurrences)
    occurrences, owner = occurrences[order], owner[order]
    starts_ngram = starts_run(occurrences)
    first = np.flatnonzero(starts_ngram | starts_run(owner))  # each entry's first occurrence
    ngram, caption = starts_ngram[first].cumsum() - 1, owner[first]
    count = np.diff(first, append=len(owner))
    return NgramCounts(occurrences.compress(starts_ngram), ngram, caption, count, n_captions)


def _stable_order(hashes: Hashes) -> Integers:
    """A stable ``argsort``, several times as fast as NumPy's."""
    # Plain sorting is the quickest, so each hash carries its position in place of its low bits.
    low_bits = np.uint64(2 ** len(hashes).bit_length() - 1)
    keys = hashes & ~low_bits | np.arange(len(hashes), dtype=np.uint64)
    order = (np.sort(keys) & low_bits).view(np.int64)
    return order[hashes[order].argsort(kind="stable")]  # for the few that differ only in those
