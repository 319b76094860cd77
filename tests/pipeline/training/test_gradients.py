import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.checkpoint import checkpoint

from heedful.pipeline.training.step import gradients

SHAPES = st.lists(st.lists(st.integers(1, 4), min_size=1, max_size=2), min_size=1, max_size=6)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(SHAPES, st.lists(st.sets(st.integers(0, 5)), min_size=1, max_size=3), st.integers(1, 40))
def test_buckets_of_any_size_sum_what_autograd_would(shapes, used_in_each_pass, size):
    """A pass may leave weights out, and reaches the first one twice."""
    ours = [torch.nn.Parameter(torch.randn(shape)) for shape in shapes]
    theirs = [torch.nn.Parameter(each.detach().clone()) for each in ours]

    def loss(weights, used):
        terms = [each.sin().sum() for number, each in enumerate(weights) if number in {0, *used}]
        return sum(terms) + checkpoint(
            lambda x: (x * weights[0]).sum(), terms[0], use_reentrant=True
        )

    usual, gradients.BUCKET_SIZE = gradients.BUCKET_SIZE, size
    try:
        flat = gradients.FlatGradients(ours, ranks=1)
    finally:
        gradients.BUCKET_SIZE = usual
    for used in used_in_each_pass:
        flat.backward(loss(ours, used))
        loss(theirs, used).backward()
    for weight, expected in zip(ours, theirs, strict=True):
        gradient = torch.zeros_like(expected) if expected.grad is None else expected.grad
        torch.testing.assert_close(weight.grad, gradient)
        assert weight.grad.data_ptr() % 16 == 0
    flat.clear()
    assert not any(weight.grad.any() for weight in ours)
