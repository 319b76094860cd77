"""Muon's orthogonalisation: a few times X = a X + b (X X') X + c (X X')^2 X."""

import torch
from torch import Tensor

from heedful.pipeline.ops.hardware import has_fast_bf16

# (a, b, c) of each iteration, by their number.
POLYNOMIALS = {
    5: [(3.4445, -4.7750, 2.0315)] * 5,  # Jordan et al. (2024)
    # By the method of Amsel et al. (2025): each is the nearest to 1 on what the one before makes of
    # [0.01, 1], with 2% of room for rounding. That range ends within 0.3 of 1.
    3: [(7.9425, -22.2875, 15.8240), (3.5875, -2.5845, 0.4893), (2.6604, -1.9134, 0.4194)],
}


def orthogonalised(matrices: Tensor, iterations: int, block: int = 0) -> Tensor:
    """(N, rows, columns) matrices with their singular values moved to near 1.

    With `block`, each strip of so many along the shorter side is taken alone, if they divide it.
    The cost for a weight is in proportion to that side.
    """
    tall = matrices.size(1) > matrices.size(2)
    x = matrices.mT if tall else matrices
    shape = x.shape
    if block and shape[1] % block == 0:
        x = x.reshape(-1, block, shape[2])
    # The norm becomes 1, so fp16 has the range.
    dtype = torch.bfloat16 if has_fast_bf16(x.device) else torch.half if x.is_cuda else x.dtype
    norms = x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    x = torch.div(x, norms, out=torch.empty_like(x, dtype=dtype))
    by_gram = dtype.itemsize > 2 and x.size(2) >= 2 * x.size(1)
    x = (gram_iterations if by_gram else plain_iterations)(x, iterations).view(shape)
    return matrices.new_empty(matrices.shape).copy_(x.mT if tall else x)


def plain_iterations(x: Tensor, iterations: int) -> Tensor:
    x, gram = _start(x, iterations)
    for done, coefficients in enumerate(POLYNOMIALS[iterations]):
        gram = x @ x.mT if done else gram
        x = _multiplier(gram, *coefficients) @ x
    return x


def gram_iterations(x: Tensor, iterations: int) -> Tensor:
    """The same for a wide X, which only two matmuls touch. Half precision is too coarse for it.

    An iteration multiplies X by a symmetric Z, and so turns X X' into Z (X X') Z.
    """
    x, gram = _start(x, iterations)
    first, *later = POLYNOMIALS[iterations]
    product = z = _multiplier(gram, *first)
    for coefficients in later:
        gram = z @ gram @ z
        z = _multiplier(gram, *coefficients)
        product = z @ product
    return product @ x


def _start(x: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
    """X and X X'. Three iterations have no growth to spare, so they scale by a tighter bound."""
    gram = x @ x.mT
    if iterations == 5:
        return x, gram
    # On the largest eigenvalue. Only that of a zero matrix is below 1 / sqrt(rows).
    bound = gram.norm(dim=(1, 2), keepdim=True).clamp(min=1e-3)
    return x * bound.rsqrt(), gram.div_(bound)


def _multiplier(gram: Tensor, a: float, b: float, c: float) -> Tensor:
    z = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
    z.diagonal(dim1=1, dim2=2).add_(a)
    return z
