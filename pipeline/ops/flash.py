"""Flash attention on a packed batch. The public `varlen_attn` has no dropout, so it is private."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.backends import cuda

from heedful.pipeline.ops.kernels.available import HEAD_WIDTHS, kernels_apply
from heedful.pipeline.ops.packed import Bounds

LONGEST_FOR_OURS = 160  # tokens of a sequence, on average


def flash_applies(query: Tensor) -> bool:
    return query.is_cuda and bool(_enabled_and_working(query.device, query.dtype, query.size(-1)))


def flash_kernel(key: Tensor, keys: Bounds) -> Callable[..., Tensor]:
    """Ours for short sequences, and else torch's."""
    is_short = len(key) <= LONGEST_FOR_OURS * (len(keys.offsets) - 1)
    if not (kernels_apply(key) and is_short and key.size(-1) in HEAD_WIDTHS):
        return attend_flash
    from heedful.pipeline.ops.kernels.attention import attend

    return attend


def attend_flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    queries: Bounds,
    keys: Bounds,
    causal: bool,
    p: float,
    reach: int | None = None,
) -> Tensor:
    window = {} if reach is None else {"window_size_left": reach, "window_size_right": reach}
    bounds = queries.offsets, keys.offsets, queries.max_length, keys.max_length
    output: Tensor = torch.ops.aten._flash_attention_forward(
        query, key, value, *bounds, p, causal, False, **window
    )[0]
    return output


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _enabled_and_working(device: torch.device, dtype: torch.dtype, head_width: int) -> bool:
    return bool(cuda.flash_sdp_enabled()) and _works(device, dtype, head_width)


@cache
def _works(device: torch.device, dtype: torch.dtype, head_width: int) -> bool:
    """Whether torch would train with the kernel here, and its operator is the one that we know."""
    x = torch.zeros(1, 1, 1, head_width, device=device, dtype=dtype, requires_grad=True)
    with torch.enable_grad():
        allowed = cuda.can_use_flash_attention(cuda.SDPAParams(x, x, x, None, 0.1, False, False))
    if head_width % 8 or not allowed:  # torch would pad the heads first
        return False
    x, one = x.detach()[0], Bounds.of(np.ones(1, np.int64), device)
    try:
        attend_flash(x, x, x, one, one, False, 0.0)
    except (AttributeError, RuntimeError):
        return False
    return True
