"""CIDEr as a training reward, and a check on how captions end."""

from collections.abc import Collection, Sequence
from itertools import islice, repeat

from onmt_clip4cap.metrics.cider import Cider, WordWeights
from onmt_clip4cap.metrics.comparison import Captions, Comparison
from onmt_clip4cap.metrics.ngrams import Floats, Integers

END = "\0"  # a word that the tokenizer cannot produce
DANGLING_WORDS = (
    *("a", "an", "the", "his", "their", "its", "and", "or", "but", "while", "is", "are"),
    *("of", "to", "with", "in", "on", "at", "for", "from", "by", "into"),
)


class Reward:
    """CIDEr in which a caption's end counts as a word.

    Plain CIDEr pays for any n-gram that a reference has, so a model trained on it learns to break
    off: "a dog runs with a". No reference ends that way, which the end word shows.

    Args:
        references: for each video of the training set, its captions as plain text.
    """

    def __init__(self, references: Collection[Sequence[str]]):
        self._references = _with_ends(Captions.from_plain_text(references))
        self._cider = Cider(WordWeights.from_corpus(self._references))

    def __call__(
        self, captions: Sequence[Sequence[str]], videos: Integers, has_ended: Sequence[bool] = ()
    ) -> Floats:
        """Score some captions for each of ``videos``; those cut off by a limit get no end word."""
        hypotheses = _with_ends(Captions.from_plain_text(captions), has_ended)
        return self._cider(Comparison(hypotheses, self._references, videos))["CIDEr"].each


def dangling_share(captions: Collection[str]) -> float:
    """Return the share of English captions whose last word is one such as "a" or "with"."""
    return sum(text.rpartition(" ")[2].lower() in DANGLING_WORDS for text in captions) / len(
        captions
    )


def _with_ends(captions: Captions, has_ended: Sequence[bool] = ()) -> Captions:
    pairs = zip(captions.texts, has_ended or repeat(True), strict=False)
    texts = (f"{text} {END}".lstrip() if is_whole else text for text, is_whole in pairs)
    sizes = captions.bounds[1:] - captions.bounds[:-1]
    return Captions([list(islice(texts, size)) for size in sizes])
