"""Length buckets: a packed batch as a few groups of like length, each padded to one shape."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from heedful.pipeline.ops.packed import Ints, as_indices, starts_of, to_device

BUCKET_SPREAD = 1.4  # lengths within this factor share a bucket


class PaddingIndex(NamedTuple):
    """Where the (T * H) head vectors of a packed batch sit among the slots of its buckets."""

    vector_of_slot: Tensor  # 0 at padding
    slot_of_vector: Tensor
    padding: Tensor  # the slots that are padding
    shapes: list[tuple[int, int]]  # of each bucket: (sequences * H, longest)
    heads: int

    @classmethod
    def of(
        cls, lengths: Ints, buckets: Sequence[Ints], heads: int, device: torch.device
    ) -> "PaddingIndex":
        starts, head = starts_of(lengths), np.arange(heads)[:, None]
        grids, shapes = [], []
        for bucket in buckets:
            places = np.arange(lengths[bucket].max())
            grid = (starts[bucket, None, None] + places) * heads + head  # (sequences, H, longest)
            grids.append(np.where(places < lengths[bucket, None, None], grid, -1).ravel())
            shapes.append((len(bucket) * heads, len(places)))
        vectors = np.concatenate(grids)
        filled = np.flatnonzero(vectors >= 0)
        slots = np.empty_like(filled)
        slots[vectors[filled]] = filled
        indices = vectors.clip(0), slots, np.flatnonzero(vectors < 0)
        vector_of_slot, slot_of_vector, padding = (as_indices(each, device) for each in indices)
        return cls(vector_of_slot, slot_of_vector, padding, shapes, heads)

    def padded(self, vectors: Tensor) -> Tensor:
        """Map (T, H, d) to (slots, d), with zeros at padding."""
        rows = vectors.flatten(0, 1).index_select(0, self.vector_of_slot)
        return rows.index_fill_(0, self.padding, 0)

    def unpadded(self, padded: Tensor) -> Tensor:
        return padded.index_select(0, self.slot_of_vector).view(-1, self.heads, padded.size(1))

    def split(self, padded: Tensor) -> list[Tensor]:
        """(sequences * H, longest, ·) views of one row for each slot."""
        parts = padded.split([rows * longest for rows, longest in self.shapes])
        return [part.unflatten(0, shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def gathered(self, vectors: Tensor) -> Iterator[Tensor]:
        """The buckets of (T, H, d) vectors, each made just before its use, so it is still in cache.

        Padding holds some real vector, not zeros.
        """
        rows = vectors.flatten(0, 1)
        for index in self.split(self.vector_of_slot):
            yield rows.index_select(0, index.flatten()).unflatten(0, index.shape)

    def empty(self, like: Tensor) -> Tensor:
        return like.new_empty(len(self.vector_of_slot), like.size(-1))


class Buckets(NamedTuple):
    queries: PaddingIndex
    keys: PaddingIndex
    biases: list[Tensor]  # for each bucket, 0 where a key is visible and -inf where it is not

    @classmethod
    def of(
        cls,
        query_lengths: Ints,
        key_lengths: Ints,
        causal: bool,
        heads: int,
        device: torch.device,
        reach: int | None,
    ) -> "Buckets":
        longest = np.maximum(query_lengths, key_lengths)
        band = (np.log(longest.max() / longest) / np.log(BUCKET_SPREAD)).astype(int)
        buckets = [np.flatnonzero(band == value) for value in np.unique(band)]
        queries = keys = PaddingIndex.of(query_lengths, buckets, heads, device)
        if key_lengths is not query_lengths:
            keys = PaddingIndex.of(key_lengths, buckets, heads, device)
        biases = (_bias(key_lengths[bucket].repeat(heads), causal, reach) for bucket in buckets)
        return cls(queries, keys, [to_device(bias, device) for bias in biases])


def _bias(lengths: Ints, causal: bool, reach: int | None) -> Tensor:
    keys = np.arange(lengths.max())
    # Padding lies to the right of every real query, so the causal mask hides it too.
    hidden = keys > keys[:, None] if causal else keys >= lengths[:, None, None]
    if reach is not None and len(keys) > reach + 1:
        distances = abs(keys - keys[:, None])
        hidden = (hidden | (distances > reach)) & (distances > 0)  # padding must see some key
    return torch.from_numpy(np.where(hidden, np.float32("-inf"), np.float32(0)))
