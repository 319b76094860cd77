"""Scaled dot-product attention over packed sequences: one function, a kernel for each case."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from heedful.pipeline.networks.dropout import Dropout
from heedful.pipeline.networks.layout import Layout, Slots
from heedful.pipeline.networks.precision import is_cpu_bf16

SHORTEST_FUSED = 32  # keys, on average
SHORTEST_VECTORISED = 16  # row of a CPU's softmax
SMALLEST_BF16_PRODUCT = 1 << 24  # multiplications; fewer do not repay a CPU kernel for their shape


def attend(query: Tensor, key: Tensor, value: Tensor, layout: Layout, dropout: Dropout) -> Tensor:
    """softmax(q k / sqrt(d)) v within each sequence, for (T, H, d) queries, keys and values."""
    if layout.record is not None:
        return _attend_by_autograd(
            query, key, value, layout, partial(_recorded, layout.record, dropout)
        )
    if _flash_applies(query):
        return _attend_flash(query, key, value, layout, dropout.active_rate)
    # On a CPU torch's fused kernel has no dropout, and is slow in bf16 and on short sequences.
    slow = is_cpu_bf16(query) or (query.is_cpu and layout.key_lengths.mean() < SHORTEST_FUSED)
    if layout.query_lengths.all() and not (dropout.active_rate or slow):
        return _attend_by_autograd(query, key, value, layout, _fused)
    mixed: Tensor = _ByProducts.apply(query, key, value, layout, dropout)
    return mixed


def softmax(scores: Tensor) -> Tensor:
    """Over the last dimension. A CPU is several times faster down short columns than along rows."""
    if scores.is_cpu and scores.size(-1) < SHORTEST_VECTORISED:
        return scores.flatten(0, -2).T.softmax(0).T.contiguous().view_as(scores)
    return scores.softmax(-1)


class _ByProducts(torch.autograd.Function):
    """The formula as it stands. The gradient is written out to spare autograd's many copies."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, layout: Layout, dropout: Dropout
    ) -> Tensor:
        queries, keys, scale = layout.query_slots, layout.key_slots, query.size(-1) ** -0.5
        mixed, saved = queries.empty(query), []
        inputs = queries.gathered(query), keys.gathered(key), keys.gathered(value), layout.biases
        with torch.autocast(query.device.type, enabled=False):
            for q, k, v, bias, out in zip(*inputs, queries.groups(mixed), strict=True):
                if is_cpu_bf16(q) and q.numel() * k.size(1) < SMALLEST_BF16_PRODUCT:
                    q, k, v = q.float(), k.float(), v.float()
                weights = softmax(torch.baddbmm(bias.to(q.dtype), q, k.mT, alpha=scale))
                kept = dropout(weights)
                _multiply(kept, v, out)
                saved += [q, k, v, weights, kept]
        ctx.layout, ctx.scale = layout, scale
        ctx.save_for_backward(*saved)
        return queries.unpadded(mixed, layout.heads)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("heedful's attention has no second derivative (create_graph)")
        queries, keys, saved = ctx.layout.query_slots, ctx.layout.key_slots, ctx.saved_tensors
        results = [(slots, slots.empty(grad)) for slots in (queries, keys, keys)]
        parts = [slots.groups(each) for slots, each in [(queries, queries.padded(grad)), *results]]
        with torch.autocast(grad.device.type, enabled=False):
            for group, (of_mixed, of_q, of_k, of_v) in enumerate(zip(*parts, strict=True)):
                q, k, v, weights, kept = saved[5 * group : 5 * group + 5]
                of_mixed = of_mixed.to(q.dtype)
                _multiply(kept.mT, of_mixed, of_v)
                # Through dropout and softmax: e - weights * sum(e), where e = kept * its gradient.
                of_scores = torch.bmm(of_mixed, v.mT).mul_(kept)
                of_scores.addcmul_(weights, of_scores.sum(-1, keepdim=True), value=-1)
                _multiply(of_scores, k, of_q, ctx.scale)
                _multiply(of_scores.mT, q, of_k, ctx.scale)
        return *(slots.unpadded(each, ctx.layout.heads) for slots, each in results), None, None


def _multiply(left: Tensor, right: Tensor, out: Tensor, scale: float = 1) -> None:
    if out.dtype == left.dtype:
        out.baddbmm_(left, right, beta=0, alpha=scale)
    else:
        out.copy_(torch.bmm(left, right).mul_(scale))


def _attend_by_autograd(
    query: Tensor, key: Tensor, value: Tensor, layout: Layout, of_group: Callable[..., Tensor]
) -> Tensor:
    queries, keys = layout.query_slots, layout.key_slots
    inputs = (
        slots.groups(_Move.apply(vectors, slots, layout.heads, True))
        for slots, vectors in ((queries, query), (keys, key), (keys, value))
    )
    outputs = [of_group(*group).flatten(0, 1) for group in zip(*inputs, layout.biases, strict=True)]
    packed: Tensor = _Move.apply(torch.cat(outputs), queries, layout.heads, False)
    return packed


def _fused(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    mask = bias.to(q.dtype).expand(len(q), -1, -1)[:, None]
    return scaled_dot_product_attention(q[:, None], k[:, None], v[:, None], mask).squeeze(1)


def _recorded(
    record: list[Tensor], dropout: Dropout, q: Tensor, k: Tensor, v: Tensor, bias: Tensor
) -> Tensor:
    """The weights stay in the graph, so that a loss can be put on them."""
    record.append((q @ k.mT * q.size(-1) ** -0.5 + bias).softmax(-1))
    return torch.bmm(dropout(record[-1]).to(v.dtype), v)


class _Move(torch.autograd.Function):
    """Pad or unpad. Each is the other's gradient, which spares autograd's slow scatter-add."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, slots: Slots, heads: int, pad: bool) -> Tensor:
        ctx.back = slots, heads, not pad
        return slots.padded(vectors) if pad else slots.unpadded(vectors, heads)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return _Move.apply(grad, *ctx.back), None, None, None


def _flash_applies(query: Tensor) -> bool:
    return (
        query.is_cuda
        and query.dtype in (torch.float16, torch.bfloat16)
        and query.size(-1) % 8 == 0
        and query.size(-1) <= 128
        and torch.backends.cuda.is_flash_attention_available()
        and torch.backends.cuda.flash_sdp_enabled()
        and torch.cuda.get_device_capability(query.device) >= (8, 0)
    )


def _attend_flash(query: Tensor, key: Tensor, value: Tensor, layout: Layout, rate: float) -> Tensor:
    # A private operator: the public varlen_attn has no dropout.
    longest = int(layout.query_lengths.max()), int(layout.key_lengths.max())
    output: Tensor = torch.ops.aten._flash_attention_forward(
        query, key, value, *layout.offsets, *longest, rate, layout.causal, False
    )[0]
    return output
