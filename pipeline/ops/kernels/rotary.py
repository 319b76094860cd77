"""x * cos + partners * signed_sin, in one pass over memory each way. torch takes four."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE = 2_048  # numbers of a program


class Rotate(torch.autograd.Function):
    """(T, H, d) by (T, 1, d) each. The gradient turns back by the same angles."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
        ctx.save_for_backward(cos, signed_sin)
        return _turned(x, cos, signed_sin, 1.0)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        cos, signed_sin = ctx.saved_tensors
        return _turned(grad, cos, signed_sin, -1.0), None, None


def _turned(x: Tensor, cos: Tensor, signed_sin: Tensor, direction: float) -> Tensor:
    (tokens, heads, width), output = x.shape, x.new_empty(x.shape)
    tensors = [each.contiguous() for each in (x, cos, signed_sin, output)]
    grid = (triton.cdiv(x.numel(), TILE),)
    _turn[grid](*tensors, tokens * heads, direction, heads, width, TILE // width)
    return output


@triton.jit(do_not_specialize=["count"])
def _turn(
    x: tl.tensor,
    cos: tl.tensor,
    signed_sin: tl.tensor,
    output: tl.tensor,
    count: tl.tensor,
    direction: tl.tensor,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]).to(tl.int64)
    half, real = tl.arange(0, WIDTH // 2)[None, :], rows < count
    places, angles = rows * WIDTH + half, rows // HEADS * WIDTH + WIDTH // 2 + half
    first, second = tl.load(x + places, real), tl.load(x + places + WIDTH // 2, real)
    c = tl.load(cos + angles, real).to(tl.float32)
    s = tl.load(signed_sin + angles, real).to(tl.float32) * direction
    tl.store(output + places, first * c - second * s, real)
    tl.store(output + places + WIDTH // 2, second * c + first * s, real)
