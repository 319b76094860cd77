import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from heedful.pipeline.ops.memory import PackedMemory, PaddedMemory, PairIndex


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(1, 7), min_size=1, max_size=6),
    st.sampled_from([PackedMemory, PaddedMemory]),
)
def test_reading_a_shrinking_memory_has_the_values_and_gradients_of_plain_torch(lengths, kind):
    torch.manual_seed(0)
    inputs = [torch.randn(sum(lengths), n, dtype=torch.float64, requires_grad=True) for n in (3, 5)]
    order = np.random.default_rng(0).permutation(len(lengths))
    memory = kind.of(*inputs, PairIndex.of(np.array(lengths), order))
    keys, values = (each.split(lengths) for each in inputs)
    ours, plain = [], []
    for running in range(len(lengths), 0, -1):
        queries, memory = torch.randn(running, 3).double(), memory.first(running)
        weights = memory.softmax((memory.per_key(queries) * memory.keys).sum(-1))
        ours.append(memory.weighted_sum(weights))
        read = list(zip(order, queries, strict=False))
        plain.append(torch.stack([(keys[n] @ query).softmax(0) @ values[n] for n, query in read]))
    torch.testing.assert_close(ours, plain)
    gradients = (torch.autograd.grad(torch.cat(each).sin().sum(), inputs) for each in (ours, plain))
    torch.testing.assert_close(*gradients)
