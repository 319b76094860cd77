"""How attention sees a packed batch: as a few groups of like length, each padded to one shape."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from heedful.pipeline.networks.packed import Ints, as_indices, starts_of

GROUP_SPREAD = 1.4  # lengths within this factor are padded to one shape


class Slots(NamedTuple):
    """Where the (T * H) head vectors of a packed batch sit among those of its padded groups."""

    vector_of_slot: Tensor  # 0 at padding
    slot_of_vector: Tensor
    holes: Tensor  # slots that are padding
    shapes: list[tuple[int, int]]  # of each group: (sequences * H, longest)

    def padded(self, vectors: Tensor) -> Tensor:
        """Map (T, H, d) to (slots, d), with zeros at padding."""
        rows = vectors.flatten(0, 1).index_select(0, self.vector_of_slot)
        return rows.index_fill_(0, self.holes, 0)

    def unpadded(self, padded: Tensor, heads: int) -> Tensor:
        return padded.index_select(0, self.slot_of_vector).view(-1, heads, padded.size(1))

    def groups(self, padded: Tensor) -> list[Tensor]:
        """(sequences * H, longest, ·) views of one row for each slot."""
        parts = padded.split([rows * longest for rows, longest in self.shapes])
        return [part.unflatten(0, shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def gathered(self, vectors: Tensor) -> Iterator[Tensor]:
        """The groups of (T, H, d) vectors, each made just before its use, so it is still in cache.

        Padding holds some real vector, not zeros.
        """
        for index in self.groups(self.vector_of_slot):
            yield vectors.flatten(0, 1).index_select(0, index.flatten()).unflatten(0, index.shape)

    def empty(self, like: Tensor) -> Tensor:
        return like.new_empty(len(self.vector_of_slot), like.size(-1))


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
