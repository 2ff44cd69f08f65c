"""The metrics' names. Light enough for a command line to import."""

from collections.abc import Iterable

from onmt_clip4cap.errors import InputError

#: Each metric's name in options, and pycocoevalcap's key for its main score, in papers' order.
METRIC_KEYS = {
    "bleu": "Bleu_4",
    "meteor": "METEOR",
    "rouge": "ROUGE_L",
    "cider": "CIDEr",
    "spice": "SPICE",
}
SCORING_METRICS = ("bleu", "rouge", "cider")
VOTING_METRICS = ("spice", "bleu")


def checked_metrics(names: str | Iterable[str]) -> list[str]:
    """Check names, given one by one or as ``"bleu,cider"``, and put them in the usual order."""
    names = names.split(",") if isinstance(names, str) else names
    wanted = {name.strip().lower() for name in names} - {""}
    if not wanted or wanted - METRIC_KEYS.keys():
        unknown = ", ".join(sorted(wanted - METRIC_KEYS.keys()))
        problem = f"unknown metric {unknown}" if unknown else "no metric was named"
        raise InputError(f"{problem}; choose from {', '.join(METRIC_KEYS)}")
    return [name for name in METRIC_KEYS if name in wanted]


def printed_name(key: str) -> str:
    """Spell one of pycocoevalcap's keys as papers do: ``Bleu_4`` is BLEU-4."""
    return key.replace("Bleu", "BLEU").replace("_", "-")
