"""A batch for an encoder such as BERT, with the rows that its head will read."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.ops.attention import EncoderLayout, PackedLayout, PaddedLayout
from heedful.pipeline.ops.filler import NO_FILLER, DoesNotFit, Filler
from heedful.pipeline.ops.packed import Bounds, Ints, Packed, as_indices


class Rows(NamedTuple):
    """A head reads few rows, so the last layer computes only those. The rest serve as keys."""

    ascending: Tensor  # (R,)
    layout: PackedLayout  # with those rows as the queries
    order: Tensor  # for each row that was asked for, its place among them

    @classmethod
    def of(cls, rows: Ints, bounds: Bounds, filler: Filler) -> "Rows":
        order = rows.argsort(kind="stable")
        ascending = np.append(
            rows[order], rows[order[-1:]].repeat(filler.round_rows(len(rows)) - len(rows))
        )
        queries = Bounds.of(
            np.diff(np.searchsorted(ascending, np.cumsum(bounds.lengths)), prepend=0)
        )
        if filler.static:
            if queries.max_length > bounds.max_length:
                raise DoesNotFit
            queries = queries._replace(max_length=bounds.max_length, static=True)
        return cls(
            as_indices(ascending), PackedLayout(queries, bounds), as_indices(order.argsort())
        )


class EncoderInput(NamedTuple):
    tokens: Tensor  # (T,)
    segments: Tensor  # (T,)
    positions: Tensor  # (T,)
    layout: EncoderLayout
    sequences: Bounds  # those that the head gives an output for
    rows: Rows | None = None  # None is all

    @classmethod
    def of(
        cls,
        batch: Packed,
        segments: Ints,
        marked: Ints | None = None,
        filler: Filler = NO_FILLER,
        rows_of: Callable[[Packed, Ints | None], Ints | None] = lambda batch, marked: marked,
    ) -> "EncoderInput":
        """`rows_of` gives the rows to compute, from the sequences and their marked rows."""
        filled = filler.added(batch)
        sequences = filled if filler.static else batch
        rows = rows_of(sequences, None if marked is None else filler.rows(marked, filled, batch))
        return cls(
            filled.tokens,
            nn.functional.pad(as_indices(segments), (0, len(filled.tokens) - len(segments))),
            filled.positions,
            PackedLayout(filled.bounds, filled.bounds),
            sequences.bounds,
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
