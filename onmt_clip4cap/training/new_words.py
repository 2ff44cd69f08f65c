"""A start for a trained clip4cap model's new words, before it is fine-tuned.

A rate gentle enough to keep what the model knows would never lift a new word above the old ones
that it competes with. So the new words are fitted first, and alone.
"""

import numpy as np
import torch
from onmt.models import NMTModel
from torch import Tensor
from torch.nn.functional import cross_entropy

from onmt_clip4cap.training.batches import Examples
from onmt_clip4cap.training.losses import Clip4CapLoss

MAX_TOKENS = 5000  # of the captions that the words are fitted to
# Of the Gaussian priors on how far a word moves from its first guess.
EMBEDDING_PENALTY, BIAS_PENALTY = 0.5, 0.05
RETIREMENT = 5  # how far the logit of a replaced word is lowered


@torch.no_grad()
def introduce_new_words(model: NMTModel, examples: Examples, n_old: int) -> list[int]:
    """Set the embedding and bias of the tokens from ``n_old`` on that the examples use.

    Returns:
        The old tokens whose place they take.
    """
    order = np.random.default_rng(0).permutation(len(examples))
    n_captions = max(int((examples.tokens_per_caption[order].cumsum() <= MAX_TOKENS).sum()), 1)
    batch, generator = examples.batch(order[:n_captions]), model.generator
    is_new = batch.target_ids >= n_old
    if not is_new.any():
        return []
    new_ids, numbers = batch.target_ids[is_new].unique(return_inverse=True)

    def read_captions() -> tuple[Tensor, Tensor]:
        states = Clip4CapLoss(model, 0).eval().states(batch)
        return generator.transform(states), generator.logits(states)[:, :n_old]

    # First guess: a word is the mean of those that the model most expected in its place.
    _, old_logits = read_captions()
    expected = old_logits.new_zeros(len(new_ids), n_old)
    expected.index_add_(0, numbers, old_logits[is_new].softmax(dim=1))
    is_replaced = expected.sum(dim=0) > 1
    is_replaced[torch.from_numpy(examples.tokens_used(n_old)).to(is_replaced.device)] = False
    shares = expected.square_().div_(expected.sum(dim=1, keepdim=True))
    for table in (generator.weight, generator.bias):
        table[new_ids] = shares @ table[:n_old]
    # A word that the data never uses, yet was expected in a new word's place, gives way to it.
    generator.bias[:n_old] -= RETIREMENT * is_replaced

    states, old_logits = read_captions()
    choices = torch.zeros_like(batch.target_ids).masked_scatter_(is_new, 1 + numbers)
    guess = generator.weight[new_ids], generator.bias[new_ids]
    fitted = _fit(*guess, states, old_logits.logsumexp(dim=1, keepdim=True), choices)
    generator.weight[new_ids], generator.bias[new_ids] = fitted
    return is_replaced.nonzero()[:, 0].tolist()


def _fit(
    embeddings: Tensor, biases: Tensor, states: Tensor, any_old_word: Tensor, choices: Tensor
) -> tuple[Tensor, Tensor]:
    """Fit a logistic regression from each state to its choice: 0 for an old word, or a new one."""
    moves = [torch.zeros_like(x, requires_grad=True) for x in (embeddings, biases)]
    optimizer = torch.optim.LBFGS(moves, max_iter=40, line_search_fn="strong_wolfe")

    def moved() -> tuple[Tensor, Tensor]:
        # A normalised state is as long as the root of its width.
        return embeddings + moves[0] / states.shape[1] ** 0.5, biases + moves[1]

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = torch.cat([any_old_word, torch.nn.functional.linear(states, *moved())], dim=1)
        prior = EMBEDDING_PENALTY * moves[0].square().sum() + BIAS_PENALTY * moves[1].square().sum()
        total = cross_entropy(logits, choices, reduction="sum") + prior
        total.backward()
        return total.detach()

    optimizer.step(loss)
    return moved()
