"""The words whose full stop pycocoevalcap's tokenizer keeps, as regular expressions.

The lists come from running that tokenizer on every word of up to four letters and many longer ones.
"""


def _any_of(words: str) -> str:
    return f"(?i:{'|'.join(words.split())})"


def _capitalised(words: str) -> str:
    return f"(?=[A-Z]){_any_of(words)}"


#: Months, days, states, companies and the like, which may end a sentence.
FINAL = "|".join(
    [
        _any_of(
            "jan feb mar apr jun jul aug sep sept oct nov dec mon tue tues wed thu thurs fri "
            "ala ariz calif colo conn ct dak fla ga ind kan kans ky md mich minn mo mont neb nev "
            "okla penn tenn va vt wis wisc wyo "
            "assn bancorp bhd bros co corp cos inc intl ltd plc sys univ pp?t(?-i:[ey])s? "
            r"al bldg blvd ed\.d esq est etc ext jr ph\.d rd rt seq sq sr tel"
        ),
        _capitalised("ark az del ill la mass miss ore pa tex wash"),
    ]
)

#: Titles and the like, which lead on to another word.
LEADING = _any_of(
    "adj adm adv alex assoc asst atty attys ave brig capt cf cie cmdr col comdr cpl dept det dr "
    "drs elec ens ft gen gov govs hon insp invt jos lieut lt maj messrs m(?-i:[ft])g mlle mme mr "
    "mrs ms msgr mt natl pfc ph pres prof profs pvt rep reps rev sen sens sfc sgt spc st ste supt "
    "supts treas vs wm"
)

#: These are abbreviations only before a number.
BEFORE_NUMBER = _any_of("art ca fig figs no nos op pp prop")

#: Before one of these, a single letter with a full stop is a sentence's end and not an initial.
SENTENCE_STARTS = _capitalised(
    "a about according additionally after an as at but earlier he her here however if in it last "
    r"many more mr\. ms\. now once one other our she since so some such that the their then there "
    "these they this we what when while yet you"
)
