"""How sure a model is of a caption."""

import math

import torch
from torch import Tensor

from onmt_clip4cap.generation.search import Search
from onmt_clip4cap.generation.stepping import Hypothesis

# A lexicon's best few words are mostly synonyms, so a word's lead is taken over a later one.
RIVAL_RANK = 6
WEIGHT_OF_PROBABILITY = 0.1
EVEN_ODDS, SPREAD = 0.15, 0.1  # these only spread the values from 0 to 1


def confidence(search: Search, video: Tensor, hypothesis: Hypothesis) -> float:
    """Judge a caption of ``(n_frames, dim)`` features, from 0 to 1.

    Its probability says little, since a vague caption is always likely. So with a lexicon, what
    counts most is how well its best word matches the video, and by how much that word leads.
    """
    per_token = search.log_probability(hypothesis) / max(len(hypothesis.token_ids), 1)
    lexicon = getattr(search.model.decoder, "lexicon", None)
    if lexicon is None:
        return math.exp(per_token)
    is_padding = torch.zeros(1, len(video), dtype=torch.bool, device=search.device)
    scores = lexicon.scores(video[None].to(search.device), is_padding)[0].cpu()
    is_written = torch.isin(lexicon.token_ids.cpu(), torch.tensor(hypothesis.token_ids))
    match = scores.where(is_written, 0).max()
    lead = match - scores.topk(RIVAL_RANK).values[-1]
    evidence = match + lead + WEIGHT_OF_PROBABILITY * per_token
    return torch.sigmoid((evidence - EVEN_ODDS) / SPREAD).item()
