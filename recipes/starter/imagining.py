"""Features for videos that we do not have: those with only captions, and those of one thing."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from nouns import ANIMAL, FOOD, Synset
from scenes import SETTINGS, patterns_for, sentence
from sources import N_FRAMES, Sources
from torch import Tensor
from torch.nn.functional import normalize

RIDGE, N_DONORS = 1.5, 60
PEOPLE = ["man", "woman", "person", "girl", "boy", "people"]
SHARE_WITHOUT_PEOPLE, N_BACKDROPS = 0.35, 40
# Nine in ten pictures of one thing score over 0.25 for its noun; one ordinary video in thirty does.
NOUN_SCORES, SETTING_SCORES, SURE_SETTING = (0.22, 0.36), (0.14, 0.27), 0.15


@dataclass(frozen=True)
class Space:
    """The image model's space: real videos, and words, as unit vectors."""

    videos: Mapping[str, Tensor]  # each (n_frames, dim)
    centre: Tensor  # (dim,): the mean video
    words: Mapping[str, int]  # rows of the next two
    embeddings: Tensor
    priors: Tensor  # added to a word's score

    def people(self, frames: Tensor) -> Tensor:
        """Say how much each frame looks like people."""
        rows = [self.words[word] for word in PEOPLE if word in self.words]
        return (frames - self.centre) @ normalize(self.embeddings[rows].sum(dim=0), dim=0)

    def scores(self, frames: Tensor) -> Tensor:
        """Score each word as the model's lexicon does."""
        return self.embeddings @ (normalize(frames).mean(dim=0) - self.centre) + self.priors


def from_captions(
    space: Space, sources: Sources, n_copies: int, random: np.random.Generator
) -> Iterator[tuple[str, Tensor]]:
    """Yield frames for each video that has no features.

    A kernel ridge regression predicts its mean frame from its captions' words. What a real video
    with a like prediction has beyond that prediction is added, or the frames would give away more
    of the captions than real ones do.
    """
    real, others = list(space.videos), [x for x in sources.captions if x not in space.videos]
    if not others:
        return
    known, unknown = (torch.stack([_gist(space, sources, x) for x in y]) for y in (real, others))
    means = torch.stack([space.videos[name].mean(dim=0) for name in real]) - space.centre
    # Regressing only what this multiple of the words leaves keeps the directions of unseen things.
    slope = (means * known).sum() / len(known)
    inverse = torch.linalg.inv(_kernel(known, known) + RIDGE * torch.eye(len(known)))
    weights = inverse @ (means - slope * known)
    left_out = means - weights / inverse.diagonal()[:, None]  # each as predicted from the others
    predicted = slope * unknown + _kernel(unknown, known) @ weights
    likeness = normalize(predicted) @ normalize(left_out).T
    nearest = likeness.topk(min(N_DONORS, len(real))).indices.tolist()
    for name, mean, donors in zip(others, predicted, nearest, strict=True):
        for donor in random.choice(donors, n_copies):
            yield name, space.videos[real[donor]] - left_out[donor] + mean


def _gist(space: Space, sources: Sources, name: str) -> Tensor:
    """Sum the embeddings of a video's words, by how common they are in it and how rare in all."""
    texts, n_videos = sources.captions[name], len(sources.captions)
    counts = Counter(x for text in texts for x in sorted({*text.split()}) if x in space.words)
    weights = [n**0.75 * np.log(n_videos / sources.n_videos_with[x]) for x, n in counts.items()]
    rows = [space.words[word] for word in counts]
    return normalize(torch.tensor(weights).float() @ space.embeddings[rows], dim=0)


def _kernel(first: Tensor, second: Tensor) -> Tensor:
    cosines = first @ second.T
    return cosines + torch.exp(3 * (cosines - 1))


def of_things(
    space: Space,
    nouns: Mapping[str, Synset],
    settings: Tensor,
    n_copies: int,
    random: np.random.Generator,
) -> Iterator[tuple[str, Tensor]]:
    """Yield a sentence and frames: a real frame without people, moved until it shows a noun.

    The sentence names what the image model then sees in it. The backdrop is real so that only the
    noun's score tells these from the videos that people caption "a man is talking about a chair".
    """
    frames = torch.cat(list(space.videos.values())) - space.centre
    n_empty = int(SHARE_WITHOUT_PEOPLE * len(frames))
    empty = frames[space.people(frames + space.centre).topk(n_empty, largest=False).indices]
    names, rows = list(nouns), [space.words[noun] for noun in nouns]
    neighbours = (space.embeddings[rows] @ space.embeddings.T).topk(12).indices[:, 1:].numpy()
    backdrops = (space.embeddings[rows] @ empty.T).topk(min(N_BACKDROPS, n_empty)).indices.numpy()

    def noise(n_frames: int) -> Tensor:
        first, second = frames[random.integers(len(frames), size=(2, n_frames))]
        return first - second

    for noun, row, related, alike in zip(names, rows, neighbours, backdrops, strict=True):
        for _ in range(n_copies * (2 if nouns[noun].file in (ANIMAL, FOOD) else 1)):
            backdrop = empty[random.choice(alike if random.random() < 0.7 else n_empty)]
            video = random.uniform(0.4, 1) * backdrop + random.uniform(0, 0.5) * noise(1)[0]
            if random.random() < (0.85 if nouns[noun].file == ANIMAL else 0.5):
                place = settings[SETTINGS.index(random.choice(patterns_for(nouns[noun])[1]))]
                video = _moved(video, place, place, random.uniform(*SETTING_SCORES))
            # A picture of a thing also matches the words that are like its noun.
            look = space.embeddings[row] + 0.2 * space.embeddings[random.choice(related, 4)].sum(0)
            score = random.uniform(*NOUN_SCORES) - space.priors[row].item()
            video = _moved(video, look, space.embeddings[row], score)
            shots = space.centre + video + 0.2 * noise(int(random.integers(N_FRAMES)) + 1)
            seen = names[space.scores(shots)[rows].argmax()]
            matches = settings @ (normalize(shots).mean(dim=0) - space.centre)
            scored = [(matches[SETTINGS.index(x)], x) for x in patterns_for(nouns[seen])[1]]
            match, setting = max(scored)
            yield sentence(seen, nouns[seen], setting if match > SURE_SETTING else None), shots


def _moved(video: Tensor, direction: Tensor, word: Tensor, score: float) -> Tensor:
    """Move a centred vector in a direction until it has at least this score for a word."""
    return video + ((score - video @ word) / (direction @ word)).clamp(min=0) * direction
