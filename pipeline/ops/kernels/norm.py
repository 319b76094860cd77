"""norm(x + dropout(update)) and its cast, in one pass over memory each way. torch takes four."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from heedful.pipeline.ops.kernels import dropout

TILE = 2_048  # numbers that a program holds at a time, unless a row has more
BACKWARD_PROGRAMS = 1_024  # each sums the weights' gradients over its rows


class AddAndNorm(torch.autograd.Function):
    """From (T, D) rows, the result in fp32 if there is an `update`, and in `half`."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        update: Tensor | None,
        weight: Tensor,
        bias: Tensor | None,
        epsilon: float,
        p: float,
        half: torch.dtype,
    ) -> tuple[Tensor | None, Tensor]:
        x, seed, sizes = x.contiguous(), dropout.new_seed(p, x.device), _sizes(x)
        full = None
        if update is not None:
            update, full = update.contiguous(), torch.empty_like(x, dtype=torch.float32)
        cast, standard = (torch.empty_like(x, dtype=half) for _ in range(2))
        scales = x.new_empty(len(x), dtype=torch.float32)
        _forward[(triton.cdiv(len(x), sizes["ROWS"]),)](
            x, update, weight, bias, seed, full, cast, standard, scales, len(x), epsilon, p, **sizes
        )
        ctx.save_for_backward(standard, scales, weight, seed)
        ctx.set_materialize_grads(False)
        ctx.p = p
        return full, cast

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        standard, scales, weight, seed = ctx.saved_tensors
        (count, width), sizes = standard.shape, _sizes(standard)
        of_full, of_cast = (None if each is None else each.contiguous() for each in grads)
        of_x = torch.empty_like(standard, dtype=torch.float32)
        of_update = torch.empty_like(standard) if ctx.needs_input_grad[1] else None
        programs = min(BACKWARD_PROGRAMS, triton.cdiv(count, 4 * sizes["ROWS"]))
        sums = of_x.new_empty(programs, 2, width)
        saved = standard, scales, weight, seed
        _backward[(programs,)](
            of_full, of_cast, *saved, of_x, of_update, sums, count, ctx.p, **sizes
        )
        of_weight, of_bias = sums.sum(0)
        of_bias = of_bias if ctx.needs_input_grad[3] else None
        return of_x, of_update, of_weight, of_bias, None, None, None


def _sizes(x: Tensor) -> dict[str, int]:
    columns = triton.next_power_of_2(x.size(1))
    return {"WIDTH": x.size(1), "COLUMNS": columns, "ROWS": max(1, TILE // columns)}


@triton.jit(do_not_specialize=["count"])
def _forward(
    x: tl.tensor,
    update: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    seed: tl.tensor,
    full: tl.tensor,
    cast: tl.tensor,
    standard: tl.tensor,
    scales: tl.tensor,
    count: tl.tensor,
    epsilon: tl.tensor,
    p: tl.tensor,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, COLUMNS)[None, :]
    places, real = rows.to(tl.int64) * WIDTH + columns, (rows < count) & (columns < WIDTH)
    y = tl.load(x + places, real, 0).to(tl.float32)
    if update is not None:
        added = tl.load(update + places, real, 0).to(tl.float32)
        if seed is not None:
            added *= dropout.mask(seed, rows, columns, p)
        y += added
    y = tl.where(real, y - tl.sum(y, 1, keep_dims=True) / WIDTH, 0)
    scale = tl.rsqrt(tl.sum(y * y, 1, keep_dims=True) / WIDTH + epsilon)
    y *= scale
    tl.store(scales + rows, scale, rows < count)
    tl.store(standard + places, y, real)
    y *= tl.load(weight + columns, columns < WIDTH, 0)
    if bias is not None:
        y += tl.load(bias + columns, columns < WIDTH, 0)
    tl.store(cast + places, y, real)
    if full is not None:
        tl.store(full + places, y, real)


@triton.jit(do_not_specialize=["count"])
def _backward(
    of_full: tl.tensor,
    of_cast: tl.tensor,
    standard: tl.tensor,
    scales: tl.tensor,
    weight: tl.tensor,
    seed: tl.tensor,
    of_x: tl.tensor,
    of_update: tl.tensor,
    sums: tl.tensor,
    count: tl.tensor,
    p: tl.tensor,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """With z the standardised row and g its gradient: (g - mean(g) - z mean(g z)) / deviation."""
    columns = tl.arange(0, COLUMNS)[None, :]
    gain = tl.load(weight + columns, columns < WIDTH, 0)
    of_weight = tl.zeros((ROWS, COLUMNS), tl.float32)
    of_bias = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        rows = first + tl.arange(0, ROWS)[:, None]
        places, real = rows.to(tl.int64) * WIDTH + columns, (rows < count) & (columns < WIDTH)
        z = tl.load(standard + places, real, 0).to(tl.float32)
        scale = tl.load(scales + rows, rows < count, 0)
        g = tl.zeros((ROWS, COLUMNS), tl.float32)
        if of_full is not None:
            g += tl.load(of_full + places, real, 0)
        if of_cast is not None:
            g += tl.load(of_cast + places, real, 0)
        of_weight += g * z
        of_bias += g
        g *= gain
        g -= (tl.sum(g, 1, keep_dims=True) + z * tl.sum(g * z, 1, keep_dims=True)) / WIDTH
        g *= scale
        tl.store(of_x + places, g, real)
        if of_update is not None:
            if seed is not None:
                g *= dropout.mask(seed, rows, columns, p)
            tl.store(of_update + places, g, real)
    own = sums + tl.program_id(0) * 2 * WIDTH + columns
    tl.store(own, tl.sum(of_weight, 0, keep_dims=True), columns < WIDTH)
    tl.store(own + WIDTH, tl.sum(of_bias, 0, keep_dims=True), columns < WIDTH)
