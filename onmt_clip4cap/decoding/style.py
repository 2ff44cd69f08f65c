"""Turning a model's lower-case words into a sentence, in the style that an export records."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.metrics.reward import DANGLING_WORDS

# A sentence can have these twice without stuttering.
_PRONOUNS = ("he", "she", "her", "it", "they", "there", "this", "that")
_SMALL_WORDS = {*DANGLING_WORDS, *_PRONOUNS, "some", "up", "being", "about"}
_OTHER = ("another", "other")
_ARTICLE = re.compile(r"\ban? (?=(\w\w+))")
_VOWEL_SOUND = re.compile(
    r"(?!uni(?!d|n|m)|u[bkrst][aeiou]|eu|ewe|one\b|once)[aeiou]|hour|honest|honor|heir"
    r"|(suv|mri|nba|nfl|lcd|led|rv|xbox)\b"
)


@dataclass(frozen=True)
class Style:
    """How ``clip4cap caption`` writes a model's captions. ``onmt_translate`` writes its tokens."""

    has_capital: bool = True
    ending: str = "."
    spellings: Mapping[str, str] = field(default_factory=dict)  # of names, by their lower case
    mends_articles: bool = True  # English's "a" and "an"
    avoids_repeats: bool = True  # of any word but English's small ones
    skips_blank_frames: bool = True

    @classmethod
    def from_dict(cls, content: object, source: object) -> "Style | None":
        match content:
            case None:
                return None
            case {"ending": str(ending), "spellings": dict(spellings), **switches} if all(
                isinstance(x, str) for x in spellings.values()
            ):
                known = {x.name: bool(switches[x.name]) for x in fields(cls) if x.name in switches}
                return cls(ending=ending, spellings=spellings, **known)
        raise InputError(f"{source}'s record of its sentence style is misshapen")

    def sentence(self, caption: str) -> str:
        if self.mends_articles:
            caption = _ARTICLE.sub(lambda x: "an " if _VOWEL_SOUND.match(x[1]) else "a ", caption)
        text = " ".join(self.spellings.get(word, word) for word in caption.split())
        first = text[:1].title() if self.has_capital else text[:1]
        return text and first + text[1:] + self.ending

    def without_stutter(self, caption: str) -> str:
        """Cut "a cat is playing with a cat" to "a cat is playing"."""
        words = caption.split()
        if not self.avoids_repeats or (place := _first_repeat(words)) is None:
            return caption
        del words[place:]
        while len(words) > 1 and words[-1] in _SMALL_WORDS:
            words.pop()
        return " ".join(words)


def _first_repeat(words: list[str]) -> int | None:
    seen = set()
    for place, (before, word) in enumerate(zip(["", *words], words, strict=False)):
        stem = word.removesuffix("s")
        if word == before or (stem in seen and word not in _SMALL_WORDS and before not in _OTHER):
            return place
        seen.add(stem)
    return None
