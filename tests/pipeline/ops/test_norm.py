"""When the norm's kernel stands in for the module. test_kernels.py has its numbers."""

import pytest
import torch
from torch import nn

from heedful.pipeline.ops import norm
from heedful.pipeline.ops.dropout import Dropout


@pytest.fixture(autouse=True)
def marking_kernel(monkeypatch):
    """Its result is all 1, and the cast one all 2."""
    monkeypatch.setattr(norm, "kernels_apply", lambda x: True)
    monkeypatch.setattr(norm, "_fused", lambda layer, x, *_: (x * 0 + 1, x * 0 + 2))


def after(layer):
    x = torch.arange(8.0).view(2, 4).requires_grad_()
    return norm.added_and_normed(layer, x, x, Dropout(0))


def test_a_norm_of_another_kind_or_with_a_hook_is_called():
    """FSDP gathers the weights in such a hook."""
    hooked = nn.LayerNorm(4)
    hooked.register_forward_pre_hook(lambda *_: None)
    assert after(nn.LayerNorm(4)).eq(1).all()
    for layer in hooked, nn.RMSNorm(4):
        x = torch.arange(8.0).view(2, 4)
        torch.testing.assert_close(after(layer), layer(2 * x))
        torch.testing.assert_close(norm.normed_for_matmuls(layer, x), layer(x))


@pytest.mark.parametrize(
    "touch", [lambda x: x.mul_(1), torch.Tensor.retain_grad, lambda x: x.register_hook(print)]
)
def test_the_cast_result_serves_until_a_hook_changes_the_result_or_wants_its_gradient(touch):
    result = after(nn.LayerNorm(4))
    assert norm.sum_for_matmuls(result).eq(2).all()
    touch(result)
    assert norm.sum_for_matmuls(result) is result
