import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toy import DIM, random_model

from onmt_clip4cap.model.layers import Dropout

frame_counts = st.lists(st.integers(1, 7), min_size=1, max_size=4)


def decode(model, src, lengths, tgt):
    _, memory, _ = model.encoder(src, lengths)
    return model.decoder(tgt, memory, lengths)


@settings(max_examples=20)
@given(frame_counts, st.integers(1, 8))
def test_cached_decoding_equals_the_full_pass(lengths, n_tokens):
    model, lengths = random_model(0), torch.tensor(lengths)
    src = torch.randn(int(lengths.max()), len(lengths), 1, DIM)
    tgt = torch.randint(14, (n_tokens, len(lengths), 1))
    states, attention = decode(model, src, lengths, tgt)
    _, memory, _ = model.encoder(src, lengths)
    steps = [model.decoder(tgt[i : i + 1], memory, lengths, step=i) for i in range(n_tokens)]
    torch.testing.assert_close(torch.cat([x for x, _ in steps]), states)
    torch.testing.assert_close(torch.cat([x["std"] for _, x in steps]), attention["std"])


@settings(max_examples=20)
@given(frame_counts)
def test_padding_and_neighbours_do_not_change_a_video(lengths):
    model = random_model(1)
    src = torch.randn(max(lengths) + 1, len(lengths), 1, DIM)
    tgt = torch.randint(14, (5, len(lengths), 1))
    for i, length in enumerate(lengths):
        src[length:, i] = torch.nan
    together, _ = decode(model, src, torch.tensor(lengths), tgt)
    for i, length in enumerate(lengths):
        alone, _ = decode(model, src[:length, [i]], torch.tensor([length]), tgt[:, [i]])
        torch.testing.assert_close(together[:, [i]], alone)


def test_the_papers_model_has_univls_number_of_parameters():
    sizes = {"dec_rnn_size": 768, "transformer_ff": 3072, "dec_layers": 3, "vocab_size": 30522}
    model = random_model(0, **sizes, feat_vec_size=512, frame_positions=512, token_positions=512)
    assert sum(parameter.numel() for parameter in model.parameters()) == 60_691_258


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_its_share_everywhere_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    kept = Dropout(rate)(torch.ones(100_001, 4))
    assert (kept == 0).float().mean(dim=0).tolist() == pytest.approx([rate] * 4, abs=0.01)
    assert kept.mean().item() == pytest.approx(1, abs=0.01)
