import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toy import model_options, random_model

from onmt_clip4cap.model.vocabulary import Vocabulary
from onmt_clip4cap.training.batches import BatchPlan, Examples
from onmt_clip4cap.training.losses import Clip4CapLoss, CrossEntropy
from onmt_clip4cap.training.shards import load_corpus, load_fields


@pytest.fixture(scope="module")
def examples(trained_toy):
    vocabulary = Vocabulary(load_fields(f"{trained_toy}/data.vocab.pt"))
    corpus = load_corpus(f"{trained_toy}/data", "train")
    return Examples(corpus, vocabulary, model_options(max_frames=5), torch.device("cpu"))


@given(st.integers(1, 120), st.integers(1, 5), st.booleans(), st.booleans(), st.integers(1, 3))
def test_an_epoch_has_each_caption_once(examples, size, group, in_tokens, sorts, n_processes):
    plan = BatchPlan(examples, size, in_tokens, group, sorts, n_processes=n_processes)
    batches = plan.epoch(0)
    assert sorted(np.concatenate(batches)) == list(range(len(examples)))
    assert min(map(len, batches)) >= n_processes
    for batch in batches if n_processes == 1 else []:
        used = examples.tokens_per_caption[batch].sum() if in_tokens else len(batch)
        assert used <= size or len(batch) == 1


@pytest.mark.parametrize("sorts", [False, True])
def test_each_epoch_and_seed_has_its_own_batches(examples, sorts):
    def batches(seed, epoch):
        plan = BatchPlan(examples, 10, sorts_by_frames=sorts, seed=seed)
        return {frozenset(batch) for batch in plan.epoch(epoch)}

    assert batches(1, 0) == batches(1, 0)
    assert batches(1, 1) != batches(1, 0) != batches(2, 0)


def test_corpora_are_drawn_by_their_weights(examples):
    plan = BatchPlan(examples, 10, corpus_sizes=[90, 6], corpus_weights=[1, 3])
    assert (np.concatenate(plan.epoch(0)) >= 90).sum() == 72


@settings(max_examples=15)
@given(st.lists(st.integers(0, 15), min_size=1, max_size=12), st.integers(1, 4))
def test_a_packed_batch_has_the_loss_of_its_captions_taken_alone(examples, captions, group):
    model = random_model(0)
    expected = 0
    for caption in captions:
        one = examples.batch(np.array([caption]))
        ids = torch.cat([one.input_ids[:1], one.target_ids])[:, None, None]
        states, _ = model(one.features[:, None, None], ids, one.frames_per_video)
        expected -= model.generator(states).gather(2, ids[1:]).sum()
    total, _ = Clip4CapLoss(model, 0)(examples.batch(np.array(captions), group))
    torch.testing.assert_close(total, expected)
    gradients = [torch.autograd.grad(x, list(model.parameters())) for x in (total, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02), (torch.float16, 0.005)]
)
def test_the_fused_loss_equals_torchs(smoothing, dtype, tolerance):
    torch.manual_seed(0)
    logits = (4 * torch.randn(40, 30)).to(dtype).requires_grad_()
    targets, scale = torch.randint(30, (40,)), torch.rand(40)
    losses, is_correct = CrossEntropy.apply(logits, targets, smoothing)
    plain, smoothed = (
        torch.nn.functional.cross_entropy(
            logits.float(), targets, reduction="none", label_smoothing=x
        )
        for x in (0.0, smoothing)
    )
    gradients = [torch.autograd.grad(x @ scale, logits)[0] for x in (losses, smoothed)]
    torch.testing.assert_close(losses, plain, atol=tolerance, rtol=0)
    torch.testing.assert_close(*gradients, atol=tolerance, rtol=0)
    assert is_correct.equal(logits.argmax(dim=1) == targets)
