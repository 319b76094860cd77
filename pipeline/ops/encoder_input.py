"""A batch for an encoder such as BERT, with the rows that its head will read."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.ops.attention import Layout, PackedLayout, PaddedLayout
from heedful.pipeline.ops.packed import Bounds, Ints, Packed, as_indices
from heedful.pipeline.ops.precision import NO_FILLER, Filler


class Rows(NamedTuple):
    """A head reads few rows, so the last layer computes only those. The rest serve as keys."""

    ascending: Tensor  # (R,) without repeats
    layout: PackedLayout  # with those rows as the queries
    order: Tensor  # for each row that was asked for, its place among them

    @classmethod
    def of(cls, rows: Ints, bounds: Bounds, filler: Filler) -> "Rows":
        ascending, order = np.unique(rows, return_inverse=True)
        if len(ascending):  # the last layer's shapes are to be round as well
            ascending = np.pad(ascending, (0, -len(ascending) % filler.multiple), "edge")
        counts = np.diff(np.searchsorted(ascending, np.cumsum(bounds.lengths)), prepend=0)
        layout = PackedLayout(Bounds.of(counts), bounds)
        return cls(as_indices(ascending), layout, as_indices(order))


class EncoderInput(NamedTuple):
    tokens: Tensor  # (T,)
    segments: Tensor  # (T,)
    positions: Tensor  # (T,)
    layout: Layout
    sequences: Bounds  # of the real ones, without a filler
    rows: Rows | None = None  # None is all

    @classmethod
    def of(
        cls, batch: Packed, segments: Ints, rows: Ints | None = None, filler: Filler = NO_FILLER
    ) -> "EncoderInput":
        filled = filler.added(batch)
        return cls(
            filled.tokens,
            nn.functional.pad(as_indices(segments), (0, len(filled.tokens) - len(segments))),
            filled.positions,
            PackedLayout(filled.bounds, filled.bounds),
            batch.bounds,
            None if rows is None else Rows.of(rows, filled.bounds, filler),
        )

    @classmethod
    def padded(cls, tokens: Tensor, segments: Tensor, visible: Tensor) -> "EncoderInput":
        """From (B, S) tensors, for an export. The encoder then gives (B, S, D)."""
        positions = torch.arange(tokens.size(1), device=tokens.device)
        return cls(tokens, segments, positions, PaddedLayout(visible), _NO_SEQUENCES)

    def recording(self, weights: list[Tensor]) -> "EncoderInput":
        """Makes each layer append the (H, S, S) attention weights of each sequence."""
        return self._replace(layout=PackedLayout(self.sequences, self.sequences, record=weights))


_NO_SEQUENCES = Bounds.of(np.zeros(0, np.int64))
