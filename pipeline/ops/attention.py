"""Attention(Q, K, V) = softmax(Q K' / sqrt(d)) V, and a kernel for each layout and device."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from heedful.pipeline.ops.banded import attend_banded
from heedful.pipeline.ops.buckets import Buckets, PaddingIndex
from heedful.pipeline.ops.dropout import Dropout
from heedful.pipeline.ops.flash import flash_applies, flash_kernel
from heedful.pipeline.ops.packed import Bounds, Movable, pad, unpad
from heedful.pipeline.ops.precision import is_cpu_bf16

SHORTEST_FUSED = 32  # keys, on average
MOST_PADDING = 5  # times the real tokens; on a GPU so much is cheaper than the buckets' launches
SHORTEST_VECTORISED = 16  # row of a CPU's softmax
SMALLEST_BF16_MATMUL = 1 << 24  # multiplications; fewer do not repay a CPU kernel for their shape


def attention_weights(query: Tensor, key: Tensor, bias: Tensor) -> Tensor:
    """softmax(Q K' / sqrt(d) + bias), for (N, queries, d) and (N, keys, d). -inf hides a key."""
    scores = torch.baddbmm(bias.to(query.dtype), query, key.mT, alpha=query.size(-1) ** -0.5)
    if scores.is_cpu and scores.size(-1) < SHORTEST_VECTORISED:  # columns are then much faster
        return scores.flatten(0, -2).T.softmax(0).T.contiguous().view_as(scores)
    return scores.softmax(-1)


class Layout(Protocol):
    """How the rows of a batch lie in memory, and which keys each query may see."""

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: Dropout) -> Tensor:
        """Map (..., H, d) queries to the same shape."""


class PaddedLayout(NamedTuple):
    """(B, S, H, d), as other runtimes expect it."""

    visible: Tensor  # (B, S) bool
    reach: int | None = None

    def within(self, reach: int | None) -> "PaddedLayout":
        return PaddedLayout(self.visible, reach)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: Dropout) -> Tensor:
        q, k, v = (each.transpose(1, 2) for each in (query, key, value))
        mask = self.visible[:, None, None]
        if self.reach is not None:  # padding sees itself, since a query that sees nothing is NaN
            distances = _distances(query.size(1), query.device)
            mask = mask & (distances <= self.reach) | (distances == 0)
        return scaled_dot_product_attention(q, k, v, mask, dropout.active_p).transpose(1, 2)


@dataclass
class PackedLayout(Movable):
    """(T, H, d), where a query sees the keys of its own sequence. The layers share one."""

    queries: Bounds
    keys: Bounds
    causal: bool = False
    # When given, each call appends the (H, queries, keys) weights of each sequence.
    record: list[Tensor] | None = None
    reach: int | None = None  # in self-attention, the distance of the farthest key that is seen
    _buckets: dict[tuple[int, torch.device, int | None], Buckets] = field(default_factory=dict)

    def within(self, reach: int | None) -> "PackedLayout":
        if reach is None or self.keys.max_length <= reach + 1:
            return self
        return PackedLayout(self.queries, self.keys, False, self.record, reach, self._buckets)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: Dropout) -> Tensor:
        if self.record is not None:
            return attend_plainly(query, key, value, self, dropout)
        if flash_applies(query):
            how = self.queries, self.keys, self.causal, dropout.active_p, self.reach
            return flash_kernel(key, self.keys)(query, key, value, *how)
        static = self.keys.static
        # A band gives each query 3 * reach keys, which is more than a short sequence has.
        if self.reach is not None and (
            static or not query.is_cpu or self.keys.max_length > 3 * self.reach
        ):
            return attend_banded(query, key, value, self.keys, self.reach, dropout.active_p)
        if static or (not query.is_cpu and self._pads_cheaply):
            return _attend_padded(query, key, value, self, dropout.active_p)
        buckets = self._buckets_for(query.size(1), query.device)
        # On a CPU torch's fused kernel has no dropout, and is slow in bf16 and on short sequences.
        short = self.keys.lengths.mean() < SHORTEST_FUSED
        slow = query.is_cpu and (dropout.active_p or is_cpu_bf16(query) or short)
        if self.queries.lengths.all() and not slow:
            return _attend_fused(query, key, value, buckets, dropout.active_p)
        heads: Tensor = _AttendByMatmuls.apply(query, key, value, buckets, dropout)
        return heads

    @property
    def _pads_cheaply(self) -> bool:
        lengths = self.keys.lengths
        return bool(len(lengths) * self.keys.max_length <= MOST_PADDING * lengths.sum())

    def _buckets_for(self, heads: int, device: torch.device) -> Buckets:
        if (key := (heads, device, self.reach)) not in self._buckets:
            lengths = self.queries.lengths, self.keys.lengths
            self._buckets[key] = Buckets.of(*lengths, self.causal, heads, device, self.reach)
        return self._buckets[key]


EncoderLayout = PackedLayout | PaddedLayout


def _distances(length: int, device: torch.device) -> Tensor:
    places = torch.arange(length, device=device)
    return (places[:, None] - places).abs()


def attend_plainly(
    query: Tensor, key: Tensor, value: Tensor, layout: PackedLayout, dropout: Dropout
) -> Tensor:
    """The formula, one sequence at a time. The weights stay in the graph, for a loss on them."""

    def sequences(vectors: Tensor, bounds: Bounds) -> Iterator[Tensor]:
        return (each.transpose(0, 1) for each in vectors.split(bounds.lengths.tolist()))

    inputs = ((query, layout.queries), (key, layout.keys), (value, layout.keys))
    outputs = []
    for q, k, v in zip(*(sequences(*each) for each in inputs), strict=True):
        bias = q.new_full((q.size(1), k.size(1)), -torch.inf if layout.causal else 0).triu(1)
        if layout.reach is not None:
            bias = bias.masked_fill(_distances(len(bias), bias.device) > layout.reach, -torch.inf)
        weights = attention_weights(q, k, bias)
        outputs.append(dropout(weights).to(v.dtype) @ v)
        if layout.record is not None:
            layout.record.append(weights)
    return torch.cat(outputs, 1).transpose(0, 1)


class _AttendByMatmuls(torch.autograd.Function):
    """The formula on each bucket. The gradient is written out to spare autograd's many copies."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, buckets: Buckets, dropout: Dropout
    ) -> Tensor:
        queries, keys, biases = ctx.buckets = buckets
        output, saved = queries.empty(query), []
        inputs = queries.gathered(query), keys.gathered(key), keys.gathered(value), biases
        with torch.autocast(query.device.type, enabled=False):
            for q, k, v, bias, out in zip(*inputs, queries.split(output), strict=True):
                if is_cpu_bf16(q) and q.numel() * k.size(1) < SMALLEST_BF16_MATMUL:
                    q, k, v = q.float(), k.float(), v.float()
                weights = attention_weights(q, k, bias)
                kept = dropout(weights)
                _matmul_into(out, kept, v)
                saved += [q, k, v, weights, kept]
        ctx.save_for_backward(*saved)
        return queries.unpadded(output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("heedful's attention has no second derivative (create_graph)")
        (queries, keys, _), saved, scale = ctx.buckets, ctx.saved_tensors, grad.size(-1) ** -0.5
        results = [(index, index.empty(grad)) for index in (queries, keys, keys)]
        parts = [index.split(each) for index, each in [(queries, queries.padded(grad)), *results]]
        with torch.autocast(grad.device.type, enabled=False):
            for bucket, (grad_out, grad_q, grad_k, grad_v) in enumerate(zip(*parts, strict=True)):
                q, k, v, weights, kept = saved[5 * bucket : 5 * bucket + 5]
                grad_out = grad_out.to(q.dtype)
                _matmul_into(grad_v, kept.mT, grad_out)
                # Through dropout and softmax: e - weights * sum(e), where e = kept * its gradient.
                grad_scores = torch.bmm(grad_out, v.mT).mul_(kept)
                grad_scores.addcmul_(weights, grad_scores.sum(-1, keepdim=True), value=-1)
                _matmul_into(grad_q, grad_scores, k, scale)
                _matmul_into(grad_k, grad_scores.mT, q, scale)
        return *(index.unpadded(each) for index, each in results), None, None


def _matmul_into(out: Tensor, left: Tensor, right: Tensor, scale: float = 1) -> None:
    if out.dtype == left.dtype:
        out.baddbmm_(left, right, beta=0, alpha=scale)
    else:
        out.copy_(torch.bmm(left, right).mul_(scale))


def _attend_padded(
    query: Tensor, key: Tensor, value: Tensor, layout: PackedLayout, dropout_p: float
) -> Tensor:
    """torch's own kernel on the whole batch. No shape depends on the lengths."""
    q, _ = pad(query, layout.queries)
    keys_and_values, padding = pad(torch.stack([key, value], 1), layout.keys)
    k, v = keys_and_values.transpose(1, 3).unbind(2)  # (B, H, S, d)
    # Padding lies to the right of every real query, so the causal mask hides it too.
    visible = None if layout.causal else ~padding[:, None, None]
    heads = scaled_dot_product_attention(q.transpose(1, 2), k, v, visible, dropout_p, layout.causal)
    return unpad(heads.transpose(1, 2), layout.queries, len(query))


def _attend_fused(
    query: Tensor, key: Tensor, value: Tensor, buckets: Buckets, dropout_p: float
) -> Tensor:
    """torch's own kernel on each bucket."""
    queries, keys, biases = buckets
    inputs = (
        index.split(_Pad.apply(vectors, index, True))
        for index, vectors in ((queries, query), (keys, key), (keys, value))
    )
    outputs = []
    for q, k, v, bias in zip(*inputs, biases, strict=True):
        mask = bias.to(q.dtype).expand(len(q), -1, -1)[:, None]
        output = scaled_dot_product_attention(q[:, None], k[:, None], v[:, None], mask, dropout_p)
        outputs.append(output.flatten(0, 2))
    packed: Tensor = _Pad.apply(torch.cat(outputs), queries, False)
    return packed


class _Pad(torch.autograd.Function):
    """Pad or unpad. Each is the other's gradient, which spares autograd's slow scatter-add."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, index: PaddingIndex, padding: bool) -> Tensor:
        ctx.back = index, not padding
        return index.padded(vectors) if padding else index.unpadded(vectors)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Pad.apply(grad, *ctx.back), None, None
