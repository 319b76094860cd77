import numpy as np
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from heedful.pipeline.ops.attention import PackedLayout
from heedful.pipeline.ops.dropout import Dropout
from heedful.pipeline.ops.packed import Bounds


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 20), min_size=1, max_size=5), st.integers(1, 9))
@example([150, 110, 149, 60], 50)  # long enough for the fused kernel, and too short for a band
def test_a_query_sees_the_near_keys_of_its_own_sequence(lengths, reach):
    torch.manual_seed(0)
    inputs = q, k, v = (
        torch.randn(3, sum(lengths), 2, 4, dtype=torch.float64).requires_grad_().unbind()
    )
    owners, places = torch.tensor(lengths), torch.arange(len(q))
    owners = torch.arange(len(lengths)).repeat_interleave(owners)
    hidden = (owners[:, None] != owners) | ((places[:, None] - places).abs() > reach)
    weights = (torch.einsum("qhd,khd->hqk", q, k) / 2).masked_fill(hidden, -torch.inf).softmax(-1)
    expected = torch.einsum("hqk,khd->qhd", weights, v)
    bounds = Bounds.of(np.array(lengths))
    found = PackedLayout(bounds, bounds).within(reach).attend(q, k, v, Dropout(0))
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(each.sin().sum(), inputs) for each in (found, expected)))
