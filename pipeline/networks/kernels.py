"""Scaled dot-product attention over packed sequences: one function, a kernel for each device."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from pipeline.networks.dropout import Dropout
from pipeline.networks.packed import Ints, as_indices, starts_of
from pipeline.networks.precision import is_cpu_bf16

GROUP_SPREAD = 1.4  # lengths within this factor are padded to one shape
SHORTEST_FUSED = 32  # keys
SMALLEST_BF16_PRODUCT = 1 << 24  # multiplications; fewer do not repay a CPU kernel for their shape


class Slots(NamedTuple):
    """Where the (T * H) head vectors of a packed batch sit among those of its padded groups."""

    vector_of_slot: Tensor
    slot_of_vector: Tensor
    holes: Tensor  # slots that are padding
    shapes: list[tuple[int, int]]  # of each group: (sequences * H, longest)


@dataclass
class Layout:
    """Which keys each query may see. Built once for a batch and shared by the layers."""

    query_lengths: Ints  # (B,)
    key_lengths: Ints  # (B,)
    heads: int
    device: torch.device
    causal: bool = False
    # When given, each call appends the (H, queries, keys) weights of a batch of one sequence.
    record: list[Tensor] | None = field(default=None, repr=False)

    @cached_property
    def groups(self) -> list[Ints]:
        longest = np.maximum(self.query_lengths, self.key_lengths)
        band = (np.log(longest.max() / longest) / np.log(GROUP_SPREAD)).astype(int)
        return [np.flatnonzero(band == value) for value in np.unique(band)]

    @cached_property
    def query_slots(self) -> Slots:
        return self._slots(self.query_lengths)

    @cached_property
    def key_slots(self) -> Slots:
        same = self.key_lengths is self.query_lengths
        return self.query_slots if same else self._slots(self.key_lengths)

    @cached_property
    def biases(self) -> list[Tensor]:
        """For each group, 0 where a key is visible and -inf where it is not."""
        biases = []
        for group in self.groups:
            lengths = self.key_lengths[group].repeat(self.heads)
            keys = np.arange(lengths.max())
            # Padding lies to the right of every real query, so the causal mask hides it too.
            hidden = keys > keys[:, None] if self.causal else keys >= lengths[:, None, None]
            bias = np.where(hidden, np.float32("-inf"), np.float32(0))
            biases.append(torch.from_numpy(bias).to(self.device, non_blocking=True))
        return biases

    @cached_property
    def offsets(self) -> list[Tensor]:
        """The (B + 1,) bounds of the sequences, for queries and for keys."""
        bounds = (np.append(0, np.cumsum(n)) for n in (self.query_lengths, self.key_lengths))
        return [as_indices(bound, self.device).int() for bound in bounds]

    def _slots(self, lengths: Ints) -> Slots:
        starts, head = starts_of(lengths), np.arange(self.heads)[:, None]
        grids, shapes = [], []
        for group in self.groups:
            places = np.arange(lengths[group].max())
            grid = (starts[group, None, None] + places) * self.heads + head  # (group, H, longest)
            grids.append(np.where(places < lengths[group, None, None], grid, -1).ravel())
            shapes.append((len(group) * self.heads, len(places)))
        vectors = np.concatenate(grids)
        filled = np.flatnonzero(vectors >= 0)
        slots = np.empty_like(filled)
        slots[vectors[filled]] = filled
        indices = vectors.clip(0), slots, np.flatnonzero(vectors < 0)
        vector_of_slot, slot_of_vector, holes = (as_indices(i, self.device) for i in indices)
        return Slots(vector_of_slot, slot_of_vector, holes, shapes)


def attend(query: Tensor, key: Tensor, value: Tensor, layout: Layout, dropout: Dropout) -> Tensor:
    """softmax(q k / sqrt(d)) v within each sequence, for (T, H, d) queries, keys and values."""
    if layout.record is None and _flash_applies(query):
        return _attend_flash(query, key, value, layout, dropout.active_rate)
    outputs = []
    for q, k, v, bias in zip(
        _grouped(query, layout.query_slots),
        _grouped(key, layout.key_slots),
        _grouped(value, layout.key_slots),
        layout.biases,
        strict=True,
    ):
        if is_cpu_bf16(q) and q.numel() * k.size(1) < SMALLEST_BF16_PRODUCT:
            with torch.autocast("cpu", enabled=False):
                mixed = _attend_padded(q.float(), k.float(), v.float(), bias, layout, dropout)
        else:
            mixed = _attend_padded(q, k, v, bias.to(q.dtype), layout, dropout)
        outputs.append(mixed.to(q.dtype).flatten(0, 1))
    packed: Tensor = _Move.apply(torch.cat(outputs), layout.query_slots, False)
    return packed.view(query.shape)


def _attend_padded(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor, layout: Layout, dropout: Dropout
) -> Tensor:
    """Attention for (group * H, length, d) tensors."""
    # On a CPU torch's fused kernel has no dropout, and is slow in bf16 and on short sequences.
    slow = is_cpu_bf16(q) or (q.is_cpu and k.size(1) < SHORTEST_FUSED)
    if q.numel() and not (dropout.active_rate or slow) and layout.record is None:
        mask = bias.expand(len(q), -1, -1)[:, None]
        return scaled_dot_product_attention(q[:, None], k[:, None], v[:, None], mask).squeeze(1)
    weights = torch.baddbmm(bias, q, k.mT, alpha=q.size(-1) ** -0.5).softmax(-1)
    if layout.record is not None:
        layout.record.append(weights)
    return torch.bmm(dropout(weights), v)


def _grouped(vectors: Tensor, slots: Slots) -> list[Tensor]:
    padded = _Move.apply(vectors.flatten(0, 1), slots, True)
    parts = padded.split([rows * longest for rows, longest in slots.shapes])
    return [part.unflatten(0, shape) for part, shape in zip(parts, slots.shapes, strict=True)]


class _Move(torch.autograd.Function):
    """Pad or unpad. Each is the other's gradient, which spares autograd's slow scatter-add."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, slots: Slots, into_slots: bool) -> Tensor:
        ctx.slots, ctx.into_slots = slots, into_slots
        if into_slots:
            return vectors.index_select(0, slots.vector_of_slot).index_fill_(0, slots.holes, 0)
        return vectors.index_select(0, slots.slot_of_vector)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Move.apply(grad, ctx.slots, not ctx.into_slots), None, None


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
