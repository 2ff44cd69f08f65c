"""A general list of things that can be seen, from WordNet's nouns and word frequencies."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wordfreq import zipf_frequency

ANIMAL, ARTIFACT, FOOD, OBJECT, PLANT = VISIBLE = 5, 6, 13, 17, 20  # lexicographers' files
LOWEST_ZIPF = 2.4  # about once in four million words
MOST_KINDS, USES_OF_A_USUAL_WORD = 8, 20
OFFENSIVE = ("obscenity", "ethnic_slur", "disparagement")


@dataclass(eq=False)
class Synset:
    file: int
    words: list[str]
    parents: list["Synset"]
    usages: list["Synset"]

    @cached_property
    def lineage(self) -> frozenset["Synset"]:
        return frozenset([self]).union(*(parent.lineage for parent in self.parents))

    def is_a(self, *kinds: str) -> bool:
        return any(synset.words[0] in kinds for synset in self.lineage)


def visible_nouns(wordnet: Path, uses: Counter[str]) -> dict[str, Synset]:
    """Return nouns of one or two words, each with its meaning.

    Args:
        uses: how often the training captions have each word, and each pair such as ``hot_dog``.
    """
    senses, noun_shares = _read_senses(wordnet), _read_noun_shares(wordnet)
    offensive = {synset for word in OFFENSIVE for synset in senses[word]}
    nouns = {}
    for word, meanings in senses.items():
        meanings = [x for x in meanings if word in x.words]  # not names, which have capitals
        is_common = uses[word] >= 2 if "_" in word else zipf_frequency(word, "en") >= LOWEST_ZIPF
        visible = [x for x in meanings[:2] if x.file in VISIBLE and x.parents]
        if (
            re.fullmatch("[a-z]{3,}(_[a-z]{2,})?", word)
            and is_common
            and noun_shares.get(word, 1) >= 0.25
            and not any(offensive.intersection(x.usages) for x in meanings)
            and visible
        ):
            nouns[word] = visible[0]
    n_kinds = count_kinds(nouns.values())

    def is_usual(word: str, synset: Synset) -> bool:
        """Nobody captions a picture "a vertebrate" or "a pail", though those would match well."""
        synonyms = [x for x in synset.words if nouns.get(x) is synset]
        is_best = word in (synonyms[0], max(synonyms, key=uses.__getitem__))
        return uses[word] >= USES_OF_A_USUAL_WORD or (is_best and n_kinds[synset] <= MOST_KINDS)

    return {word.replace("_", " "): x for word, x in nouns.items() if is_usual(word, x)}


def count_kinds(meanings: Iterable[Synset]) -> Counter[Synset]:
    """Count how many of these meanings are a kind of each synset."""
    return Counter(x for synset in set(meanings) for x in synset.lineage)


def ordinary_words(wordnet: Path) -> tuple[set[str], dict[str, str]]:
    """Return the words of any kind that have no capital, and the spellings of all others."""
    spellings = {
        word.partition("(")[0]
        for kind in ("noun", "verb", "adj", "adv")
        for _, _, _, n_words, *rest in _rows(wordnet / f"data.{kind}")
        for word in rest[: 2 * int(n_words, 16) : 2]
    }
    ordinary = {word for word in spellings if word.islower()}
    ordinary |= {row[0] for kind in ("noun", "verb") for row in _rows(wordnet / f"{kind}.exc")}
    for word in list(ordinary):
        stem = word.removesuffix("e")
        ordinary |= {f"{word}s", f"{stem}es", f"{stem}ing", f"{stem}ed", f"{word[:-1]}ies"}
    return ordinary, {x.lower(): x for x in sorted(spellings) if x.lower() not in ordinary}


def _rows(path: Path) -> list[list[str]]:
    lines = path.read_text().splitlines()
    return [line.partition("|")[0].split() for line in lines if not line.startswith(" ")]


def _read_senses(wordnet: Path) -> dict[str, list[Synset]]:
    """Return each noun's meanings, the commonest first. wndb(5) describes the files."""
    rows = _rows(wordnet / "data.noun")
    synsets = {row[0]: Synset(int(row[1]), [], [], []) for row in rows}
    for offset, _, _, n_words, *rest in rows:
        synset, end = synsets[offset], 2 * int(n_words, 16)
        synset.words = rest[:end:2]
        pointers = list(zip(rest[end + 1 :: 4], rest[end + 2 :: 4], strict=True))
        synset.parents = [synsets[target] for kind, target in pointers if kind == "@"]
        synset.usages = [synsets[target] for kind, target in pointers if kind == ";u"]
    return {
        row[0]: [synsets[offset] for offset in row[-int(row[2]) :]]
        for row in _rows(wordnet / "index.noun")
    }


def _read_noun_shares(wordnet: Path) -> dict[str, float]:
    """Return how often a word is a noun, for those that WordNet's corpus has often enough."""
    counts: dict[str, Counter[bool]] = defaultdict(Counter)
    for key, _, count in _rows(wordnet / "cntlist.rev"):
        word, _, sense = key.partition("%")
        counts[word][sense.startswith("1")] += int(count)
    return {word: x[True] / x.total() for word, x in counts.items() if x.total() > 5}
