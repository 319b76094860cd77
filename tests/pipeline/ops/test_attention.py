import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention

from heedful.pipeline.ops import attention
from heedful.pipeline.ops.attention import PackedLayout, PaddedLayout, attend_plainly
from heedful.pipeline.ops.cross_entropy import linear_cross_entropy
from heedful.pipeline.ops.dropout import Dropout
from heedful.pipeline.ops.packed import Bounds, pad

HEADS, WIDTH = 2, 8


def layout_of(queries, keys, device="cpu", **options):
    return PackedLayout(*(Bounds.of(np.array(each), device) for each in (queries, keys)), **options)


def one_by_one(query, key, value, query_lengths, key_lengths, causal):
    outputs = [
        scaled_dot_product_attention(*(x.transpose(0, 1) for x in parts), is_causal=causal)
        for parts in zip(
            query.split(query_lengths),
            key.split(key_lengths),
            value.split(key_lengths),
            strict=True,
        )
    ]
    return torch.cat(outputs, 1).transpose(0, 1)


def compare(pairs, causal, dtype, device, tolerance, kernel=None):
    torch.manual_seed(0)
    queries = [q for q, _ in pairs]
    keys = queries if causal else [k for _, k in pairs]
    inputs = [
        torch.randn(sum(lengths), HEADS, WIDTH, device=device).to(dtype).requires_grad_()
        for lengths in (queries, keys, keys)
    ]
    layout = layout_of(queries, keys, device, causal=causal)
    ours = kernel(*inputs, layout, Dropout(0)) if kernel else layout.attend(*inputs, Dropout(0))
    plain = one_by_one(*(x.double() for x in inputs), queries, keys, causal).to(dtype)
    direction = torch.randn_like(ours)
    found, expected = ([y, *torch.autograd.grad(y, inputs, direction)] for y in (ours, plain))
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), min_size=1), st.booleans())
def test_packed_attention_and_its_gradients_equal_one_sequence_at_a_time(pairs, causal):
    compare(pairs, causal, torch.float64, "cpu", 1e-9, attend_plainly)
    compare(pairs, causal, torch.float64, "cpu", 1e-9)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_attention_in_bf16_stays_close(device, causal):
    compare([(1, 1), (3, 60), (7, 2), *[(300, 280)] * 14], causal, torch.bfloat16, device, 0.06)


@pytest.mark.parametrize("causal", [False, True])
def test_long_sequences_take_the_fused_kernel_to_the_same_result(causal, monkeypatch):
    monkeypatch.delattr(attention, "_AttendByMatmuls")
    compare([(70, 90), (2, 3), (60, 41)], causal, torch.float64, "cpu", 1e-9)


def test_with_dropout_and_a_sequence_without_queries_gradients_equal_finite_differences():
    queries, keys = np.array([3, 0, 2, 17]), np.array([4, 9, 3, 18])
    layout = layout_of(queries, keys)

    def attended(*inputs):
        torch.manual_seed(0)
        return layout.attend(*inputs, Dropout(0.3))

    inputs = [torch.randn(n.sum(), HEADS, 2, dtype=torch.float64) for n in (queries, keys, keys)]
    assert not torch.allclose(attended(*inputs), layout.attend(*inputs, Dropout(0)))
    assert torch.autograd.gradcheck(attended, [each.requires_grad_() for each in inputs])


def test_recorded_attention_gives_the_same_output_and_weights_that_sum_to_one():
    query, key, value = torch.randn(3, HEADS, WIDTH), *torch.randn(2, 5, HEADS, WIDTH)
    layout = layout_of([3], [5], record=[])
    ours = layout.attend(query, key, value, Dropout(0))
    torch.testing.assert_close(ours, one_by_one(query, key, value, [3], [5], False))
    torch.testing.assert_close(layout.record[0].sum(-1), torch.ones(HEADS, 3))


def test_a_padded_batch_gives_the_same_at_its_real_tokens():
    inputs, layout = torch.randn(3, 8, HEADS, WIDTH), layout_of([3, 5], [3, 5])
    (query, padding), (key, _), (value, _) = (pad(each, layout.keys) for each in inputs)
    found = PaddedLayout(~padding).attend(query, key, value, Dropout(0))[~padding]
    torch.testing.assert_close(found, attend_plainly(*inputs, layout, Dropout(0)))


def test_a_second_derivative_is_refused_where_it_would_be_wrong():
    x = torch.randn(3, HEADS, WIDTH, requires_grad=True)
    layout = layout_of([3], [3])
    loss, _ = linear_cross_entropy(x[:, 0], x[:, 1], x[:, 1, 0], torch.arange(3))
    for result in loss, layout.attend(x, x, x, Dropout(0)).sum():
        with pytest.raises(NotImplementedError, match="second derivative"):
            torch.autograd.grad(result, x, create_graph=True)
