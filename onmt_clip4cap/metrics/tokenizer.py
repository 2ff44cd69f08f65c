"""Tokens as pycocoevalcap makes them: Penn Treebank style, lower case, without punctuation.

At each place in a caption the rule with the longest match wins, and of equals the first. What a
rule matches after its group ``token`` counts towards that length but is left for the next token.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import regex

from onmt_clip4cap.corpora.tables import MAX_CAPTION_CHARACTERS
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.metrics.abbreviations import BEFORE_NUMBER, FINAL, LEADING, SENTENCE_STARTS
from onmt_clip4cap.storage.text import one_line

# Brackets are not here: pycocoevalcap means to drop -LRB- but looks for it after lower-casing.
_PUNCTUATION = {"", "''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"}
_SPELLINGS = {
    **{"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"},
    **{"¢": "cents", "£": "#", "€": "$", "¤": "$", "₠": "$", "\x80": "$"},
    **{"¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"},
    **{"&amp;": "&", "&lt;": "<", "&gt;": ">"},
}
_ROUND_BRACKETS = str.maketrans({bracket: _SPELLINGS[bracket] for bracket in "()"})
_QUOTES = str.maketrans(
    dict.fromkeys("‘‛‹\x91", "`")
    | dict.fromkeys("’›\x92", "'")
    | dict.fromkeys("“«\x93", "``")
    | dict.fromkeys("”»\x94", "''")
)

_LETTER = r"[\p{L}--[\U00010000-\U0010ffff]]"
_ALPHANUMERIC = rf"[{_LETTER}\d]"
_MARK = r"[\xad[[\p{M}\p{Sk}]&&[\u02c2-\u0ecd]]]"
_LETTER_OR_MARK = rf"(?:[{_LETTER}{_MARK}]|&[aeiouAEIOU](?i:acute|grave|uml);)"
_APOSTROPHE = r"(?:['’\x92]|&apos;)"
_ANY_APOSTROPHE = r"(?:['’\x92`‘‛\x91]|&apos;)"
_CLITIC = rf"{_APOSTROPHE}(?i:[msd]|re|ve|ll)"
_NEGATION = rf"[nN]{_ANY_APOSTROPHE}[tT]"
_SYLLABLES = rf"{_LETTER_OR_MARK}(?:{_LETTER_OR_MARK}|\d)*"
_WORD = rf"{_SYLLABLES}(?:[.!?]{_SYLLABLES})*"
_ELIDED = rf"(?:[dDoOlL]{_ANY_APOSTROPHE}{_ALPHANUMERIC})?{_ALPHANUMERIC}+"
_COMPOUND = rf"{_ELIDED}(?:[-_\u058a\u2010\u2011]{_ELIDED})*"
_ACRONYM = r"[A-Za-z](?:\.[A-Za-z])+"
_HYPHENATED = rf"[A-Za-z0-9][A-Za-z0-9.,\xad]*(?:-(?:{_ACRONYM}\.|[A-Za-z0-9\xad]+))+"
_JOINED_CAPITALS = r"[A-Z]+(?:(?:&(?i:amp);|[+&])[A-Z]+)+"
_SLASH_PART = r"[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
_NAME = r"[A-Za-z][A-Za-z0-9_:.-]*"
_ATTRIBUTE = rf"""{_NAME}(?: ?= ?(?:'[^'\n]*'|"[^"\n]*"))?"""
_TAG = rf"<(?:[!?][A-Za-z-][^>\n]*|/{_NAME}|{_NAME}(?: {_ATTRIBUTE})* ?/?) ?>"
_URL_END = r"""[^\s"<>|.!?(){},-]"""
_URL_PATH = rf"""(?:/[^\s"<>|()]+{_URL_END})?"""
_RUN_TOGETHER = {"cannot", "gimme", "gonna", "gotta", "lemme", "wanna"}
_IS_RUN_TOGETHER = f"(?i:{'|'.join(sorted(_RUN_TOGETHER))})"

# Most of most captions is words between spaces, which need none of the rules.
_PLAIN_WORDS = re.compile(rf"(?:(?!{_IS_RUN_TOGETHER})[A-Za-z]+(?: |(?=\n)))+")


class _Rule(NamedTuple):
    pattern: regex.Pattern[str]
    spell: Callable[[str], str]


def tokenize(caption: str, following: str = "") -> str:
    """Give a caption's tokens, joined by spaces, however its spaces and accents are stored.

    Args:
        following: The next caption in its file. pycocoevalcap reads all captions as one text, so
            "plan B." keeps its full stop unless the next starts with a word such as "The".
    """
    if len(caption) > MAX_CAPTION_CHARACTERS:
        raise InputError(
            f"a caption may have {MAX_CAPTION_CHARACTERS:,} characters, "
            f"but {caption[:40]!r}... has {len(caption):,}"
        )
    words = caption.lower().split()
    if caption.isascii() and "".join(words).isalpha() and _RUN_TOGETHER.isdisjoint(words):
        return " ".join(words)
    text = one_line(caption)
    tokens = _tokens(f"{text}\n{one_line(following)}\n", end=len(text))
    return " ".join(token.lower() for token in tokens if token not in _PUNCTUATION)


def tokenize_all(captions: Sequence[str]) -> list[str]:
    """Tokenize the captions of one file, in their order."""
    return list(map(tokenize, captions, [*captions[1:], ""]))


def _tokens(text: str, end: int) -> Iterator[str]:
    position = 0
    while position < end:
        if text[position] == " ":
            position += 1
        elif words := _PLAIN_WORDS.match(text, position):
            yield words[0].rstrip()
            position = words.end()
        else:
            found = [(m, spell) for rule, spell in _rules() if (m := rule.match(text, position))]
            match, spell = max(found, key=lambda pair: pair[0].end())
            token = match.groupdict().get("token") or match[0]
            yield spell(token).replace(" ", "\xa0")
            position += len(token)


def _dropped(token: str) -> str:
    return ""


def _respelled(token: str) -> str:
    return _SPELLINGS.get(token.lower(), token)


def _without_soft_hyphens(token: str) -> str:
    return token.replace("\xad", "")


def _with_plain_quotes(token: str) -> str:
    return token.replace("&apos;", "'").translate(_QUOTES)


def _with_named_brackets(token: str) -> str:
    return token.translate(_ROUND_BRACKETS)


def _with_plain_ampersand(token: str) -> str:
    return re.sub("(?i)&amp;", "&", token)


def _rule(pattern: str, spell: Callable[[str], str] = str, *, before: str = "") -> _Rule:
    if before:
        pattern = f"(?P<token>{pattern})(?:{before})"
    return _Rule(regex.compile(pattern, regex.V1), spell)


@cache
def _rules() -> list[_Rule]:
    return [
        *_word_rules(),
        *_apostrophe_rules(),
        *_internet_rules(),
        *_number_rules(),
        *_full_stop_rules(),
        *_compound_rules(),
        *_symbol_rules(),
    ]


def _word_rules() -> list[_Rule]:
    return [
        _rule(r"(?i:c\+\+|[cf]#)"),
        _rule(f"(?={_IS_RUN_TOGETHER})...", before="(?i:not|..)"),  # can not, gon na
        _rule(_WORD, _without_soft_hyphens, before=_CLITIC),  # dog 's
        _rule(r"[A-Za-z\xad]*[A-MO-Za-mo-z]\xad*", _without_soft_hyphens, before=_NEGATION),
        _rule(_WORD, _without_soft_hyphens),
    ]


def _apostrophe_rules() -> list[_Rule]:
    whole = r"cont'd\.?|nor'easter|c'mon|e'er|s'mores|ev'ry|li'l|nat'l"
    return [
        _rule(rf"{_APOSTROPHE}(?i:n{_APOSTROPHE}?|em|[2-9]0s|till?|cause)"),
        _rule(rf"(?i:(?:[ldj]|dunkin|somethin|ol){_APOSTROPHE})"),
        _rule(rf"(?i:{whole}|o{_ANY_APOSTROPHE}o|cap{_APOSTROPHE}n|c{_APOSTROPHE}est)"),
        _rule(rf"[A-HJ-XZn]{_ANY_APOSTROPHE}{_LETTER}{{2,}}"),  # O'Neil
        _rule(rf"{_LETTER}+[aeiouyAEIOUY]{_ANY_APOSTROPHE}[aeiouA-Z]{_LETTER}*"),  # ma'am
        _rule(rf"[yY]{_APOSTROPHE}", before=_LETTER),  # y' all
        _rule("'[tT]", before="(?i:is|was)"),
        _rule(rf"{_APOSTROPHE}[0-9][0-9]", before=r"\s"),  # '99
        _rule(f"{_CLITIC}|{_NEGATION}", _with_plain_quotes, before="[^A-Za-z]"),
        _rule("'", _dropped, before=r"[A-Za-z]\S"),  # an opening quote, even before an s
        _rule(f"{_CLITIC}|{_NEGATION}", _with_plain_quotes),
    ]


def _internet_rules() -> list[_Rule]:
    mail = r"""[^\s"<>|(){}]"""
    domain = r"""[^\s"<>|(){}.]+"""
    return [
        _rule(_TAG),
        _rule(rf"""(?i:https?)://[^\s"<>|(){{}}]+{_URL_END}"""),
        _rule(rf"""(?i:www)\.(?:[^\s"<>|.!?(){{}},]+\.)+[A-Za-z]{{2,4}}{_URL_PATH}"""),
        _rule(rf"""(?:[^\s"`'|!(){{}}$,-_]+\.)+(?i:com|net|org|edu){_URL_PATH}"""),
        _rule(rf"(?:<|&lt;)?[A-Za-z0-9]{mail}*@(?:{domain}\.)*{domain}>?"),
        _rule(rf"@[A-Za-z_][A-Za-z0-9_]*|#{_LETTER_OR_MARK}+"),
        _rule(r"[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]]", _with_named_brackets, before="[^A-Za-z0-9]"),
        _rule(r"[-^x=~<>']_[-^x=~<>']|\([-^x=~<>'][_.]?[-^x=~<>']\)", _with_named_brackets),
    ]


def _number_rules() -> list[_Rule]:
    area = r"\([0-9]{2,3}\) ?|\+{0,2}(?:[0-9]{2,4}[- ])?[0-9]{2,4}[- ]"
    return [
        _rule(r"\d{1,2}[-/]\d{1,2}[-/]\d{2,4}"),
        _rule(r"[-+]?(?:\d*(?:[.:,\xad\u066b\u066c]\d+)+|\d+)", _without_soft_hyphens),
        _rule("[⁺⁻₊₋]?(?:[⁰¹²³⁴-⁹]+|[₀-₉]+)"),
        _rule(r"(?:\d{1,4}[- ])?\d{1,4}(?:\\?/|\u2044)\d{1,4}"),  # 1 1/2
        _rule(rf"(?:{area})[0-9]{{3,4}}[- ]?[0-9]{{3,5}}", _with_named_brackets),  # telephones
        _rule(r"\+{0,2}(?:[0-9]{2,4}\.)?[0-9]{2,4}\.[0-9]{3,4}\.[0-9]{3,5}"),
        _rule(r"[A-Z]*\$"),
    ]


def _full_stop_rules() -> list[_Rule]:
    return [
        _rule("[A-Za-z]", before=rf"\.\s+(?:{SENTENCE_STARTS}|{_TAG})\s"),
        _rule(rf"(?:{FINAL})\.", before="(?s:.{0,2})"),
        _rule(rf"(?:{_ACRONYM}|{LEADING}|[A-Za-z])\."),
        _rule(rf"{BEFORE_NUMBER}\.", before=r"\s?\d"),
        *(
            _rule(rf"{word}\.", _without_soft_hyphens, before="[,;:、]")
            for word in (_WORD, _HYPHENATED, _COMPOUND, _JOINED_CAPITALS)
        ),
    ]


def _compound_rules() -> list[_Rule]:
    extension = (
        "bat|bmp|c|cgi|class|cpp|dll|docx?|exe|gif|gz|h|html?|jar|java|jpe?g|mov|mp3|pdf|php|pl|"
        "png|ppt|ps|py|sql|tar|txt|wav|x|xml|zip"
    )
    return [
        _rule(rf"(?:(?:{_LETTER_OR_MARK}|\d)+\.)+(?i:{extension})", before=r"[\s.,?!]"),
        _rule("(?i:-[lr][rcs]b-|pro-|anti-)"),
        _rule(_HYPHENATED, _without_soft_hyphens),
        _rule(_COMPOUND),
        _rule(rf"{_SLASH_PART}(?:\\?/{_SLASH_PART}){{1,2}}"),  # and/or
        _rule(_JOINED_CAPITALS, _with_plain_ampersand),  # R&B
    ]


def _symbol_rules() -> list[_Rule]:
    # Emoji beyond the basic plane, and symbols newer than pycocoevalcap's tokenizer, are dropped.
    symbols = (
        r"[[\p{P}\p{S}]&&[!-\u07f8\u0964\u0965\u0e3f\u0e4f\u2016-\u2023\u2030-\u203b"
        r"\u203e-\u2042\u2044\u207a-\u208e\u20a0\u20a4\u20ac\u2100-\u214f\u3001\u3002\u3012"
        r"\u30fb\uff01-\uff65\uffe0\uffe1\uffe5\uffe6]]|[\x80¼-¾\u2153-\u215e\u2190-\u2bff]"
    )
    return [
        _rule(
            r"""-{2,4}|\.{3,5}|(?:\. ){2,4}\.|"|''|&(?i:quot|apos|nbsp|md|[mn]dash);""", _dropped
        ),
        _rule(r"[`‘-‟\x91-\x94‹›«»]{1,2}", _with_plain_quotes),
        _rule(r"-+|@+|#+|_+|\*+|(?:\\\*){1,3}|[?!]+|<<|>>|&#[0-9]+;"),
        _rule(rf"&(?i:amp|lt|gt);|{symbols}", _respelled),
        _rule(".", _dropped),
    ]
