import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence

from heedful.pipeline.ops.packed import Packed, pad


@settings(derandomize=True)
@given(st.lists(st.lists(st.integers(0, 99), min_size=2), min_size=1))
def test_teacher_forcing_pairs_each_token_with_the_next_of_its_own_sequence(sequences):
    inputs, labels = Packed.from_lists(sequences).shifted()
    assert inputs.tokens.tolist() == [token for each in sequences for token in each[:-1]]
    assert labels.tolist() == [token for each in sequences for token in each[1:]]
    assert inputs.positions.tolist() == [i for each in sequences for i in range(len(each) - 1)]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(1, 99), min_size=1), min_size=1))
def test_padding_equals_torchs(sequences):
    batch = Packed.from_lists(sequences)
    padded, padding = pad(batch.tokens, batch.bounds)
    expected = pad_sequence(list(map(torch.tensor, sequences)), batch_first=True)
    assert torch.equal(padded.masked_fill(padding, 0), expected)
