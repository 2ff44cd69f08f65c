"""Learning how the user writes: capitals, names, the last mark, and whether words recur."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

from onmt_clip4cap.corpora.cleaning import clean
from onmt_clip4cap.decoding.style import Style
from onmt_clip4cap.extractors.video.blank import shows_something
from onmt_clip4cap.fitting.material import Material
from onmt_clip4cap.fitting.start import Start

MOST_REPEATS = 0.05  # the share of captions that may have a word twice, by accident
VIDEOS_LOOKED_AT = 20
_ENDING = re.compile(r"[.!。।۔]?$")
_WORD = re.compile(r"\w+(?:['-]\w+)*")


def style_for(material: Material, start: Start) -> Style:
    captions = [text for texts in material.captions["train"].values() for text in texts]
    old = start.model and start.model.style
    # Some people's whole subject is dark, or looks like noise.
    files = islice(material.files.values(), VIDEOS_LOOKED_AT)
    skips = all(any(map(shows_something, start.encoder.reader.frames(file))) for file in files)
    style = style_of(captions, start.is_english, old.spellings if old else {})
    return replace(style, skips_blank_frames=skips)


def style_of(captions: Sequence[str], is_english: bool, known: Mapping[str, str]) -> Style:
    """Return the style of most of these captions, with ``known`` spellings where they show none."""
    has_capital = sum(text[:1].isupper() for text in captions) > len(captions) / 2
    [(ending, _)] = Counter(_ENDING.findall(text)[0] for text in captions).most_common(1)
    forms: dict[str, Counter[str]] = defaultdict(Counter)
    for caption in captions:
        for place, word in enumerate(_WORD.findall(caption.replace("’", "'"))):
            if place or not has_capital or not word.istitle():  # else it may be the sentence's
                forms[word.lower()][word] += 1
    own = {word: counts.most_common(1)[0][0] for word, counts in forms.items()}
    uses_capitals = has_capital or any(word != form for word, form in own.items())
    spellings = {**(known if uses_capitals else {}), **own}
    n_repeating = sum(Style().without_stutter(text) != text for text in map(clean, captions))
    return Style(
        has_capital,
        ending,
        {word: form for word, form in spellings.items() if word != form},
        mends_articles=is_english,
        avoids_repeats=is_english and n_repeating <= MOST_REPEATS * len(captions),
    )
