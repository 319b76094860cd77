import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

from heedful.pipeline.networks import vocabulary_loss as losses
from heedful.pipeline.networks.dropout import Dropout
from heedful.pipeline.networks.kernels import attend
from heedful.pipeline.networks.layout import Layout
from heedful.pipeline.networks.packed import Packed

HEADS, WIDTH = 2, 8
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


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


def compare(pairs, causal, dtype, device, tolerance):
    torch.manual_seed(0)
    queries = [q for q, _ in pairs]
    keys = queries if causal else [k for _, k in pairs]
    inputs = [
        torch.randn(sum(lengths), HEADS, WIDTH, device=device).to(dtype).requires_grad_()
        for lengths in (queries, keys, keys)
    ]
    layout = Layout(np.array(queries), np.array(keys), HEADS, torch.device(device), causal)
    ours = attend(*inputs, layout, Dropout(0))
    plain = one_by_one(*(x.double() for x in inputs), queries, keys, causal).to(dtype)
    direction = torch.randn_like(ours)
    found, expected = ([y, *torch.autograd.grad(y, inputs, direction)] for y in (ours, plain))
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), min_size=1), st.booleans())
def test_packed_attention_and_its_gradients_equal_one_sequence_at_a_time(pairs, causal):
    compare(pairs, causal, torch.float64, "cpu", 1e-9)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_attention_in_bf16_stays_close(device, causal):
    compare([(1, 1), (3, 60), (7, 2), *[(300, 280)] * 14], causal, torch.bfloat16, device, 0.06)


@pytest.mark.parametrize("causal", [False, True])
def test_long_sequences_take_the_fused_kernel_to_the_same_result(causal):
    compare([(70, 90), (2, 3), (60, 41)], causal, torch.float64, "cpu", 1e-9)


def test_with_dropout_and_a_sequence_without_queries_gradients_equal_finite_differences():
    queries, keys = np.array([3, 0, 2, 17]), np.array([4, 9, 3, 18])
    layout = Layout(queries, keys, HEADS, torch.device("cpu"))

    def attended(*inputs):
        torch.manual_seed(0)
        return attend(*inputs, layout, Dropout(0.3))

    inputs = [torch.randn(n.sum(), HEADS, 2, dtype=torch.float64) for n in (queries, keys, keys)]
    assert not torch.allclose(attended(*inputs), attend(*inputs, layout, Dropout(0)))
    assert torch.autograd.gradcheck(attended, [each.requires_grad_() for each in inputs])


def test_recorded_attention_gives_the_same_output_and_weights_that_sum_to_one():
    query, key, value = torch.randn(3, HEADS, WIDTH), *torch.randn(2, 5, HEADS, WIDTH)
    layout = Layout(np.array([3]), np.array([5]), HEADS, query.device, record=[])
    ours = attend(query, key, value, layout, Dropout(0))
    torch.testing.assert_close(ours, one_by_one(query, key, value, [3], [5], False))
    torch.testing.assert_close(layout.record[0].sum(-1), torch.ones(HEADS, 3))


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("rows", [0, 1, 700])
@pytest.mark.parametrize("transposed", [False, True])
def test_the_chunked_loss_and_its_gradients_equal_cross_entropy(
    rows, smoothing, transposed, monkeypatch
):
    monkeypatch.setattr(losses, "SUM_TRANSPOSED", transposed)
    monkeypatch.setattr(losses, "CPU_CHUNK", 1)
    torch.manual_seed(0)
    shapes = (rows, 6), (50, 6), (50,)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    labels = torch.randint(50, (rows,))
    logits = torch.nn.functional.linear(*inputs)
    ours, unsmoothed = losses.vocabulary_loss(*inputs, labels, smoothing)
    plain = cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)
    found, expected = ([y, *torch.autograd.grad(0.3 * y, inputs)] for y in (ours, plain))
    torch.testing.assert_close(found, expected)
    each, correct = losses.label_scores(*inputs, labels)
    torch.testing.assert_close(each, cross_entropy(logits, labels, reduction="none"))
    torch.testing.assert_close(unsmoothed, each.sum())
    assert correct.tolist() == (logits.argmax(1) == labels).tolist()


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_its_share_keeps_the_mean_and_follows_the_seed(rate):
    dropout, ones = Dropout(rate), torch.ones(200_001)
    torch.manual_seed(3)
    first, second = dropout(ones), dropout(ones)
    assert (first == 0).float().mean().item() == pytest.approx(rate, abs=0.005)
    assert first.mean().item() == pytest.approx(1, abs=0.01)
    assert not torch.equal(first, second)
    torch.manual_seed(3)
    torch.testing.assert_close(dropout.added(2 * ones, ones), 2 + first)
    assert torch.equal(dropout.eval()(ones), ones)


@settings(derandomize=True)
@given(st.lists(st.lists(st.integers(0, 99), min_size=2), min_size=1))
def test_teacher_forcing_pairs_each_token_with_the_next_of_its_own_sequence(sequences):
    inputs, labels = Packed.from_lists(sequences).shifted()
    assert inputs.tokens.tolist() == [token for each in sequences for token in each[:-1]]
    assert labels.tolist() == [token for each in sequences for token in each[1:]]
    assert inputs.positions.tolist() == [i for each in sequences for i in range(len(each) - 1)]


def test_a_second_derivative_is_refused_where_it_would_be_wrong():
    x = torch.randn(3, HEADS, WIDTH, requires_grad=True)
    layout = Layout(np.array([3]), np.array([3]), HEADS, x.device)
    loss, _ = losses.vocabulary_loss(x[:, 0], x[:, 1], x[:, 1, 0], torch.arange(3))
    for result in loss, attend(x, x, x, layout, Dropout(0)).sum():
        with pytest.raises(NotImplementedError, match="second derivative"):
            torch.autograd.grad(result, x, create_graph=True)
