"""Export the trained model with its sentence style, and with records of its real training data."""

import argparse
from dataclasses import replace
from pathlib import Path

import torch
from nouns import ordinary_words
from sources import N_FRAMES, Sources
from wordfreq import zipf_frequency

from onmt_clip4cap.decoding.export import export
from onmt_clip4cap.decoding.style import Style
from onmt_clip4cap.features import read_features
from onmt_clip4cap.metrics.cider import WordWeights
from onmt_clip4cap.metrics.comparison import Captions
from onmt_clip4cap.storage.torch_files import save_torch_file
from onmt_clip4cap.training.checkpoints import (
    Checkpoint,
    Provenance,
    load_checkpoint,
    target_tokens,
)
from onmt_clip4cap.training.leaks import video_digests

FEWEST_VIDEOS = 8  # for an n-gram to have a weight of its own; the rarer ones would take 4 MB
ZIPF_OF_A_SMALL_WORD = 5.5  # WordNet has "it" and "who" only as abbreviations
# A mistaken caption must not be an insult. WordNet does not mark these.
NEVER_WRITTEN = {
    *("ass", "bitch", "booby", "boobs", "cock", "condom", "crap", "dildo", "douche", "puss"),
    *("pussy", "sex", "sexual", "sexy", "shit", "swastika", "tit", "ugly", "vibrator"),
}


def silence(checkpoint: Checkpoint) -> None:
    tokens, weights = target_tokens(checkpoint["vocab"]), checkpoint["model"]
    is_banned = torch.tensor([token in NEVER_WRITTEN for token in tokens])
    checkpoint["generator"]["bias"][is_banned] = -100
    weights["decoder.lexicon.offsets"][is_banned[weights["decoder.lexicon.token_ids"]]] = -1


def word_weights(sources: Sources) -> WordWeights:
    """Weigh n-grams for ``--consensus`` by the captions as people wrote them, each video once."""
    weights = WordWeights.from_corpus(Captions.from_plain_text(sources.captions.values()))
    kept = [frequencies >= FEWEST_VIDEOS for frequencies in weights.frequencies]
    hashes = [x[is_kept] for x, is_kept in zip(weights.hashes, kept, strict=True)]
    frequencies = [x[is_kept] for x, is_kept in zip(weights.frequencies, kept, strict=True)]
    return WordWeights(hashes, frequencies, weights.n_videos)


def main(args: argparse.Namespace) -> None:
    sources, (_, names) = Sources(args.work, args.features), ordinary_words(args.wordnet)
    checkpoint = load_checkpoint(args.work / "self-critical/model.pt")
    silence(checkpoint)
    digests = video_digests(read_features(args.features / name) for name in sources.frames)
    provenance = replace(
        Provenance.of(checkpoint), word_weights=word_weights(sources), trained_videos=digests
    )
    save_torch_file(checkpoint | {"clip4cap": provenance.to_dict()}, args.work / "trained.pt")
    spellings = {"i": "I", "tv": "TV"} | {
        word: names[word]
        for word in target_tokens(checkpoint["vocab"])
        if names.get(word, word) != word and zipf_frequency(word, "en") < ZIPF_OF_A_SMALL_WORD
    }
    style = Style(spellings=spellings)
    export(args.work / "trained.pt", args.work / "starter.pt", frames=N_FRAMES, style=style)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("work", "features", "wordnet"):
        parser.add_argument(name, type=Path)
    main(parser.parse_args())
