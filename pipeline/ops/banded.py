"""Attention to near keys alone, at a cost in proportion to the tokens."""

import torch
from torch import Tensor, nn

from heedful.pipeline.ops.packed import Bounds


def attend_banded(
    query: Tensor, key: Tensor, value: Tensor, bounds: Bounds, reach: int, dropout_p: float
) -> Tensor:
    """The (T, H, d) rows in chunks of `reach`, each of which sees itself and its two neighbours.

    Chunks run across sequences, so nothing is padded and no shape depends on the lengths.
    """
    total = len(query)
    spare = -total % reach

    def chunks(vectors: Tensor, margin: int) -> Tensor:
        padding = [0, 0] * (vectors.ndim - 1) + [margin, spare + margin]
        return nn.functional.pad(vectors, padding).reshape(-1, reach, *vectors.shape[1:])

    def with_neighbours(vectors: Tensor) -> Tensor:
        each = chunks(vectors, reach)
        return torch.cat([each[:-2], each[1:-1], each[2:]], 1)  # (N, 3 * reach, ...)

    rows = torch.arange(total, device=query.device, dtype=bounds.offsets.dtype)
    sequences = torch.bucketize(rows, bounds.offsets, right=True)  # from 1, and padding is 0
    places = torch.arange(-reach, 2 * reach, device=query.device)
    near = (places[reach : 2 * reach, None] - places).abs() <= reach
    visible = (chunks(sequences, 0)[:, :, None] == with_neighbours(sequences)[:, None]) & near
    q, k, v = (
        each.transpose(1, 2) for each in (chunks(query, 0), *map(with_neighbours, (key, value)))
    )
    heads = nn.functional.scaled_dot_product_attention(q, k, v, visible[:, None], dropout_p)
    return heads.transpose(1, 2).flatten(0, 1)[:total]
