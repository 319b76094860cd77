"""First word embeddings in which tokens with the same neighbours lie close together.

Levy and Goldberg (2014): the leading singular vectors of a matrix of pointwise mutual information
are about what word2vec learns. Counting takes seconds, where training would take an epoch.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.ops.packed import Ints
from heedful.preprocessing.storage.split import Split

COUNTED_TOKENS = 4_000_000
DISTANCES = (1, 2)
MOST_DIRECTIONS = 128
PASSES = 4
RANDOM_SHARE = 0.3  # it keeps apart the tokens that the counts cannot tell apart


def records_to_count(split: Split) -> Ints:
    return np.arange(0, len(split), -(-split.token_count // COUNTED_TOKENS))


@torch.no_grad()
def start_from_neighbours(weight: Tensor, tokens: Ints) -> None:
    """Rewrite the random (V, D) `weight` from running text, and keep its deviation.

    It also gives the random numbers that this needs, so the seed decides the result.
    """
    drawn, rank = weight / weight.std(), min(MOST_DIRECTIONS, *weight.shape)
    vectors = _leading_vectors([*_associations(tokens, len(weight))], drawn[:, :rank])
    vectors = nn.functional.normalize(vectors) @ _orthonormal(drawn[:rank].T).T  # (V, D)
    vectors -= vectors.mean(0)
    mixed = vectors / vectors.std().clamp(min=1e-6) + RANDOM_SHARE * drawn
    weight.copy_(mixed * (weight.std() / mixed.std()))


class _Sparse(NamedTuple):
    """A (V, V) matrix, row by row. torch's own sparse tensors are slower, or warn."""

    columns: Tensor
    row_starts: Tensor
    values: Tensor

    @classmethod
    def of(cls, rows: Ints, columns: Ints, values: np.ndarray, size: int) -> "_Sparse":
        order = rows.argsort(kind="stable")
        starts = np.searchsorted(rows[order], np.arange(size))
        return cls(*map(torch.from_numpy, (columns[order], starts, values[order])))

    def __matmul__(self, dense: Tensor) -> Tensor:
        return nn.functional.embedding_bag(
            self.columns, dense, self.row_starts, mode="sum", per_sample_weights=self.values
        )


def _associations(tokens: Ints, size: int) -> Iterator[tuple[_Sparse, _Sparse]]:
    """For each distance and side, log(1 + seen / expected) by token and neighbour, and back."""
    tokens = tokens.astype(np.int64)
    counts = np.bincount(tokens, minlength=size) + 1
    chances = counts**0.75 / np.sum(counts**0.75)  # flattened, or rare neighbours would rule
    for distance in DISTANCES:
        pairs, seen = np.unique(tokens[:-distance] * size + tokens[distance:], return_counts=True)
        left, right = np.divmod(pairs, size)
        for token, neighbour in (left, right), (right, left):
            expected = counts[token] * chances[neighbour] + 1
            values = (np.log1p(seen / expected) / distance**0.5).astype(np.float32)
            yield (
                _Sparse.of(token, neighbour, values, size),
                _Sparse.of(neighbour, token, values, size),
            )


def _leading_vectors(blocks: list[tuple[_Sparse, _Sparse]], guess: Tensor) -> Tensor:
    """U sqrt(S) of the blocks side by side, up to a rotation, by subspace iteration."""

    def times_gram(x: Tensor) -> Tensor:
        return torch.stack([block @ (transposed @ x) for block, transposed in blocks]).sum(0)

    for _ in range(PASSES):
        guess = _orthonormal(times_gram(guess.contiguous()))
    return guess @ _power(guess.T @ times_gram(guess), 0.25).float()


def _orthonormal(columns: Tensor) -> Tensor:
    """Unlike QR it has no sign to choose, so ranks agree whatever their rounding."""
    exact = columns.double()
    return (exact @ _power(exact.T @ exact, -0.5)).float()


def _power(symmetric: Tensor, exponent: float) -> Tensor:
    """Directions that the matrix hardly has stay small."""
    values, directions = torch.linalg.eigh(symmetric.double())
    values = values.clamp(min=0) + 1e-8 * values.max() + 1e-30
    power: Tensor = directions * values**exponent @ directions.T
    return power
