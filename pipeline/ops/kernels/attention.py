"""Flash attention (Dao, 2023) for a packed batch of short sequences.

torch's kernel gives each sequence a tile of 128 by 128, of which a sentence fills a twentieth, and
sums the queries' gradient in a buffer. Here the tile fits, and that gradient is a second loop.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from heedful.pipeline.ops.kernels import dropout
from heedful.pipeline.ops.packed import Bounds

LONGEST_IN_SMALL_TILES = 48  # tokens of a sequence, on average
PROGRAMS = 2  # for each head of a sequence, which take its tiles in turn
NO_LIMIT = 1 << 24
LOG2_E = tl.constexpr(1.4426950408889634)
HIDDEN = tl.constexpr(-1e30)  # a score; with -inf a tile without a visible key would give NaN


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    queries: Bounds,
    keys: Bounds,
    causal: bool,
    p: float,
    reach: int | None,
) -> Tensor:
    """(T, H, d) each. A query sees the keys up to `reach` from it, and with `causal` none later."""
    parts = query, key, value
    owners, views = zip(*(_with_owner(part, parts) for part in parts), strict=True)
    left = NO_LIMIT if reach is None else reach
    numbers = *(each.stride(0) for each in views), left, 0 if causal else left, p
    output: Tensor = _Attend.apply(*owners, views, (queries.offsets, keys.offsets), numbers)
    return output


def _with_owner(part: Tensor, parts: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Columns that make up one projection get one gradient, which autograd need not join."""
    base = part._base
    if base is not None and base.requires_grad == part.requires_grad and base.is_contiguous():
        siblings = [each for each in parts if each._base is base and each[0].is_contiguous()]
        size, offsets = sum(map(Tensor.numel, siblings)), {x.storage_offset() for x in siblings}
        if part[0].is_contiguous() and size == base.numel() and len(offsets) == len(siblings):
            return base, part.detach()
    own = part.contiguous().view_as(part)  # another object, even where two parts are one
    return own, own.detach()


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *owners, (q, k, v), offsets, ctx.numbers = arguments
        (_, heads, width), sequences = q.shape, len(offsets[0]) - 1
        output: Tensor = q.new_empty(q.shape)
        log_sums = q.new_empty(q.shape[:2], dtype=torch.float32)
        tensors = q, k, v, output, log_sums, *offsets, dropout.new_seed(ctx.numbers[-1], q.device)
        ctx.grid = (sequences * heads * PROGRAMS,)
        ctx.sizes = {"HEADS": heads, "WIDTH": width, "PROGRAMS": PROGRAMS}
        ctx.sizes |= _tiles(len(k) / sequences)
        _forward[ctx.grid](*tensors, *ctx.numbers, **ctx.sizes)
        ctx.save_for_backward(*tensors)
        ctx.places = [
            (owner.shape, view.storage_offset() - owner.storage_offset(), _first(owner, owners))
            for owner, view in zip(owners, (q, k, v), strict=True)
        ]
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        grads = {first: grad.new_empty(shape) for shape, _, first in ctx.places}
        starts = [grads[first].view(-1)[offset:] for _, offset, first in ctx.places]
        _backward[ctx.grid](grad.contiguous(), *starts, *saved, *ctx.numbers, **ctx.sizes)
        return tuple(map(grads.get, range(6)))


def _first(owner: Tensor, owners: Sequence[Tensor]) -> int:
    return next(number for number, each in enumerate(owners) if each is owner)


def _tiles(mean_length: float) -> dict[str, int]:
    if mean_length <= LONGEST_IN_SMALL_TILES:
        return {"TILE": 32, "num_warps": 2, "num_stages": 1}
    return {"TILE": 64, "num_warps": 4, "num_stages": 2}


@triton.jit
def _span(offsets: tl.tensor, sequence: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    start = tl.load(offsets + sequence)
    return start.to(tl.int64), tl.load(offsets + sequence + 1) - start


@triton.jit
def _load(
    head: tl.tensor, stride: tl.tensor, places: tl.tensor, length: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    pointers = head + places[:, None] * stride + tl.arange(0, WIDTH)[None, :]
    return tl.load(pointers, places[:, None] < length, 0)


@triton.jit
def _store(
    head: tl.tensor, stride: tl.tensor, places: tl.tensor, length: tl.tensor, tile: tl.tensor
) -> None:
    pointers = head + places[:, None] * stride + tl.arange(0, tile.shape[1])[None, :]
    tl.store(pointers, tile, places[:, None] < length)


@triton.jit
def _scores(
    a: tl.tensor,
    b: tl.tensor,
    i: tl.tensor,
    j: tl.tensor,
    keys: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
) -> tl.tensor:
    """In bits, of queries i and keys j, which broadcast to the shape of a b'."""
    visible = (j >= i - left) & (j < tl.minimum(keys, i + right + 1))
    return tl.where(visible, tl.dot(a, tl.trans(b)) * (LOG2_E * a.shape[1] ** -0.5), HIDDEN)


@triton.jit(do_not_specialize=["left", "right"])
def _forward(
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    output: tl.tensor,
    log_sums: tl.tensor,
    query_offsets: tl.tensor,
    key_offsets: tl.tensor,
    seed: tl.tensor,
    query_stride: tl.tensor,
    key_stride: tl.tensor,
    value_stride: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    p: tl.tensor,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    PROGRAMS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    sequence, head = tl.program_id(0) // (PROGRAMS * HEADS), tl.program_id(0) // PROGRAMS % HEADS
    first_query, queries = _span(query_offsets, sequence)
    first_key, keys = _span(key_offsets, sequence)
    row = first_query * HEADS + head
    query += first_query * query_stride + head * WIDTH
    key += first_key * key_stride + head * WIDTH
    value += first_key * value_stride + head * WIDTH
    for start in range(tl.program_id(0) % PROGRAMS * TILE, queries, PROGRAMS * TILE):
        i = start + tl.arange(0, TILE)
        q = _load(query, query_stride, i, queries, WIDTH)
        peak, total = tl.full((TILE,), HIDDEN, tl.float32), tl.zeros((TILE,), tl.float32)
        sums = tl.zeros((TILE, WIDTH), tl.float32)
        for other in range(max(0, start - left), min(keys, start + TILE + right), TILE):
            j = other + tl.arange(0, TILE)
            k = _load(key, key_stride, j, keys, WIDTH)
            v = _load(value, value_stride, j, keys, WIDTH)
            scores = _scores(q, k, i[:, None], j[None, :], keys, left, right)
            higher = tl.maximum(peak, tl.max(scores, 1))
            weights, shrink = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
            peak, total = higher, total * shrink + tl.sum(weights, 1)
            if seed is not None:
                weights *= dropout.mask(seed, row.to(tl.int32) + i[:, None] * HEADS, j[None, :], p)
            sums = tl.dot(weights.to(v.dtype), v, sums * shrink[:, None])
        _store(output + row * WIDTH, HEADS * WIDTH, i, queries, sums / total[:, None])
        tl.store(log_sums + row + i * HEADS, peak + tl.log2(total), i < queries)


@triton.jit(do_not_specialize=["left", "right"])
def _backward(
    of_output: tl.tensor,
    of_query: tl.tensor,
    of_key: tl.tensor,
    of_value: tl.tensor,
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    output: tl.tensor,
    log_sums: tl.tensor,
    query_offsets: tl.tensor,
    key_offsets: tl.tensor,
    seed: tl.tensor,
    query_stride: tl.tensor,
    key_stride: tl.tensor,
    value_stride: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    p: tl.tensor,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    PROGRAMS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """With g the output's gradient, a score's is its weight * (mask * g . v - g . output)."""
    sequence, head = tl.program_id(0) // (PROGRAMS * HEADS), tl.program_id(0) // PROGRAMS % HEADS
    first_query, queries = _span(query_offsets, sequence)
    first_key, keys = _span(key_offsets, sequence)
    row = first_query * HEADS + head
    of_query += first_query * query_stride + head * WIDTH
    of_key += first_key * key_stride + head * WIDTH
    of_value += first_key * value_stride + head * WIDTH
    query += first_query * query_stride + head * WIDTH
    key += first_key * key_stride + head * WIDTH
    value += first_key * value_stride + head * WIDTH
    output += row * WIDTH
    of_output += row * WIDTH
    for start in range(tl.program_id(0) % PROGRAMS * TILE, keys, PROGRAMS * TILE):
        j = start + tl.arange(0, TILE)
        k = _load(key, key_stride, j, keys, WIDTH)
        v = _load(value, value_stride, j, keys, WIDTH)
        of_k, of_v = tl.zeros((TILE, WIDTH), tl.float32), tl.zeros((TILE, WIDTH), tl.float32)
        for other in range(max(0, start - right), min(queries, start + TILE + left), TILE):
            i = other + tl.arange(0, TILE)
            q = _load(query, query_stride, i, queries, WIDTH)
            g = _load(of_output, HEADS * WIDTH, i, queries, WIDTH)
            means = tl.sum(_load(output, HEADS * WIDTH, i, queries, WIDTH).to(tl.float32) * g, 1)
            log_sum = tl.load(log_sums + row + i * HEADS, i < queries, -HIDDEN)
            scores = _scores(k, q, i[None, :], j[:, None], keys, left, right)  # (keys, queries)
            weights = tl.exp2(scores - log_sum[None, :])
            kept = weights
            if seed is not None:
                kept *= dropout.mask(seed, row.to(tl.int32) + i[None, :] * HEADS, j[:, None], p)
            of_v = tl.dot(kept.to(g.dtype), g, of_v)
            of_scores = kept * tl.dot(v, tl.trans(g)) - weights * means[None, :]
            of_k = tl.dot(of_scores.to(q.dtype), q, of_k)
        _store(of_key, key_stride, j, keys, of_k * WIDTH**-0.5)
        _store(of_value, value_stride, j, keys, of_v)
    for start in range(tl.program_id(0) % PROGRAMS * TILE, queries, PROGRAMS * TILE):
        i = start + tl.arange(0, TILE)
        q = _load(query, query_stride, i, queries, WIDTH)
        g = _load(of_output, HEADS * WIDTH, i, queries, WIDTH)
        means = tl.sum(_load(output, HEADS * WIDTH, i, queries, WIDTH).to(tl.float32) * g, 1)
        log_sum = tl.load(log_sums + row + i * HEADS, i < queries, -HIDDEN)
        of_q = tl.zeros((TILE, WIDTH), tl.float32)
        for other in range(max(0, start - left), min(keys, start + TILE + right), TILE):
            j = other + tl.arange(0, TILE)
            k = _load(key, key_stride, j, keys, WIDTH)
            of_weights = tl.dot(g, tl.trans(_load(value, value_stride, j, keys, WIDTH)))
            if seed is not None:
                of_weights *= dropout.mask(
                    seed, row.to(tl.int32) + i[:, None] * HEADS, j[None, :], p
                )
            scores = _scores(q, k, i[:, None], j[None, :], keys, left, right)
            of_scores = tl.exp2(scores - log_sum[:, None]) * (of_weights - means[:, None])
            of_q = tl.dot(of_scores.to(k.dtype), k, of_q)
        _store(of_query, query_stride, i, queries, of_q * WIDTH**-0.5)
