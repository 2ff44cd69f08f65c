"""Write the lexicon, the vocabulary, and the features and lists of each kind of example."""

import argparse
import json
import math
import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from imagining import Space, from_captions, of_things
from nouns import count_kinds, visible_nouns
from sources import N_FRAMES, Sources
from torch import Tensor
from wordfreq import zipf_frequency

from onmt_clip4cap.extractors.sampling import middles_of
from onmt_clip4cap.features import MANIFEST_NAME
from onmt_clip4cap.storage.torch_files import load_torch_file

N_COPIES = {"real": 6, "imagined": 4, "things": 6}  # of a video or a noun, each a little different
FEWEST_VIDEOS, MOST_CAPTIONS = 8, 20  # for a word to be in the vocabulary; of one video
ZIPF_OF_A_PHRASE, KINDS_OF_A_GENERAL_WORD = 2.8, 20
# The model has no sound, so with nobody in sight "a man is talking about a dog" is a guess.
NOBODY_IN_SIGHT = -0.015
NARRATION = re.compile(
    r"\b(m[ae]n|wom[ae]n|person|people|girls?|boys?|guys?|lady|some(one|body)|narrator|voice)\b.*"
    r"\b(talk|explain|describ|discuss|speak|narrat|review|comment|tell)"
)

Example = tuple[Tensor, Sequence[str]]  # frames and captions


def prior(word: str, n_uses: int, is_general: bool) -> float:
    """Hold back rare and general words, which can match a picture better than its usual name."""
    zipf = ZIPF_OF_A_PHRASE if " " in word else zipf_frequency(word, "en")
    return 0.01 * min(zipf - 4, 0) + 0.007 * (math.log1p(min(n_uses, 50)) - 4) - 0.02 * is_general


def write(folder: Path, corpus: str, examples: Iterable[Example]) -> dict[str, Sequence[str]]:
    captions = {}
    for number, (frames, texts) in enumerate(examples):
        np.save(folder / f"features/{corpus}{number}.npy", frames[:, None].half().numpy())
        captions[f"{corpus}{number}"] = texts
    pairs = [(name, text) for name, texts in captions.items() for text in texts]
    (folder / f"{corpus}.src").write_text("".join(f"{name}.npy\n" for name, _ in pairs))
    (folder / f"{corpus}.tgt").write_text("".join(f"{text}\n" for _, text in pairs), "utf-8")
    return captions


def main(args: argparse.Namespace) -> None:
    sources, folder = Sources(args.work, args.features), args.work / "examples"
    measured, random = load_torch_file(args.work / "measured.pt"), np.random.default_rng(0)
    (folder / "features").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(args.features / MANIFEST_NAME, folder / "features" / MANIFEST_NAME)

    jpeg, h264, words = measured["jpeg"], measured["h264"], measured["words"]
    unwanted = jpeg if args.stills else 0
    videos = {name: frames - unwanted for name, frames in sources.frames.items()}
    centre = torch.stack([frames.mean(dim=0) for frames in videos.values()]).mean(dim=0)
    nouns = visible_nouns(args.wordnet, sources.uses)
    n_kinds = count_kinds(nouns.values())
    general = {
        noun for noun, meaning in nouns.items() if n_kinds[meaning] > KINDS_OF_A_GENERAL_WORD
    }
    priors = torch.tensor(
        [prior(x, sources.uses[x.replace(" ", "_")], x in general) for x in words]
    )
    rows = {word: row for row, word in enumerate(words)}
    space = Space(videos, centre, rows, measured["embeddings"], priors)
    offsets = priors - space.embeddings @ centre
    np.savez(folder / "lexicon.npz", words=words, embeddings=space.embeddings, offsets=offsets)
    common = [word for word, n in sources.n_videos_with.items() if n >= FEWEST_VIDEOS]
    (folder / "vocabulary.txt").write_text("\n".join(sorted(common)), "utf-8")

    def varied(frames: Tensor, texts: Sequence[str]) -> Example:
        """Take a few frames, compressed more or less, and a few captions."""
        kept = np.sort(random.permutation(len(frames))[: N_FRAMES - random.choice([0, 0, 1, 2])])
        shift = random.uniform(-0.2, 0.7) * jpeg + random.uniform(-0.3, 1.2) * h264
        if space.people(frames[kept]).max() < NOBODY_IN_SIGHT:
            texts = [text for text in texts if not NARRATION.search(text)]
        chosen = random.permutation(len(texts))[:MOST_CAPTIONS]
        return frames[kept] + shift, [texts[i] for i in chosen]

    real = (pair for pair in videos.items() for _ in range(N_COPIES["real"]))
    imagined = from_captions(space, sources, N_COPIES["imagined"], random)
    for corpus, pairs in [("real", real), ("imagined", imagined)]:
        write(folder, corpus, (varied(frames, sources.captions[name]) for name, frames in pairs))
    things = of_things(space, nouns, measured["settings"], N_COPIES["things"], random)
    write(folder, "things", (varied(frames, [text]) for text, frames in things))

    valid = replace(sources, split="val")
    sampled = (
        (x[np.unique(middles_of(0, len(x), N_FRAMES).astype(int))] - unwanted, valid.captions[name])
        for name, x in valid.frames.items()
    )
    (folder / "val.refs.json").write_text(json.dumps(write(folder, "val", sampled)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("work", "features", "wordnet"):
        parser.add_argument(name, type=Path)
    parser.add_argument("stills", type=int, help="1 if the features are of JPEG files")
    main(parser.parse_args())
