"""A batch for an encoder such as BERT, with the rows that its head will read."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.ops.attention import EncoderLayout, PackedLayout, PaddedLayout
from heedful.pipeline.ops.filler import NO_FILLER, DoesNotFit, Filler
from heedful.pipeline.ops.packed import Bounds, Ints, Packed, as_indices

RowsOf = Callable[[Packed, Ints | None], Ints | None]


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


class Windows(NamedTuple):
    """Which of N texts each of B sequences is a window of."""

    texts: Tensor  # (B,)
    counts: Tensor  # (N,) at least 1

    @classmethod
    def of(cls, counts: Ints, static_size: int | None = None) -> "Windows":
        """A static batch has as many texts as sequences. Those after the real ones are filler."""
        texts = np.arange(len(counts)).repeat(counts)
        if static_size is not None:
            texts = np.append(texts, len(counts) + np.arange(static_size - len(texts)))
            counts = np.append(counts, np.ones(static_size - len(counts)))
        return cls(as_indices(texts), as_indices(counts))

    def mean(self, values: Tensor) -> Tensor:
        """(N, C) from (B, C)."""
        sums = values.new_zeros(len(self.counts), values.size(1)).index_add(0, self.texts, values)
        return sums / self.counts[:, None]

    def log_mean_exp(self, values: Tensor) -> Tensor:
        peaks = values.new_zeros(len(self.counts), values.size(1)).scatter_reduce(
            0, self.texts[:, None].expand_as(values), values.detach(), "amax", include_self=False
        )
        return peaks + self.mean((values - peaks[self.texts]).exp()).clamp(min=1e-30).log()


class EncoderInput(NamedTuple):
    tokens: Tensor  # (T,)
    segments: Tensor  # (T,)
    positions: Tensor  # (T,)
    layout: EncoderLayout
    sequences: Bounds  # those that the head gives an output for
    rows: Rows | None = None  # None is all
    windows: Windows | None = None  # None where each sequence is a text of its own

    @classmethod
    def of(
        cls,
        batch: Packed,
        segments: Ints,
        marked: Ints | None = None,
        filler: Filler = NO_FILLER,
        rows_of: RowsOf = lambda batch, marked: marked,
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
    def of_windows(
        cls, batch: Packed, segments: Ints, filler: Filler, rows_of: RowsOf
    ) -> "EncoderInput":
        """A record may hold several windows. Each opens with [CLS], which no text can produce."""
        starts = np.flatnonzero(batch.tokens == batch.tokens[0])
        if len(starts) == len(batch.lengths):
            return cls.of(batch, segments, None, filler, rows_of)
        apart = Packed.from_flat(batch.tokens.numpy(), np.diff(starts, append=len(batch.tokens)))
        inputs = cls.of(apart, segments, None, filler, rows_of)
        counts = np.diff(np.searchsorted(starts, np.cumsum(batch.lengths)), prepend=0)
        static_size = len(inputs.sequences.lengths) if filler.static else None
        return inputs._replace(windows=Windows.of(counts, static_size))

    @classmethod
    def padded(cls, tokens: Tensor, segments: Tensor, visible: Tensor) -> "EncoderInput":
        """From (B, S) tensors, for an export. The encoder then gives (B, S, D)."""
        positions = torch.arange(tokens.size(1), device=tokens.device)
        return cls(tokens, segments, positions, PaddedLayout(visible), _NO_SEQUENCES)

    def recording(self, weights: list[Tensor]) -> "EncoderInput":
        """Makes each layer append the (H, S, S) attention weights of each sequence."""
        return self._replace(layout=PackedLayout(self.sequences, self.sequences, record=weights))


_NO_SEQUENCES = Bounds.of(np.zeros(0, np.int64))
