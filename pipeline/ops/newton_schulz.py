"""Muon's orthogonalisation: five times X = a X + b (X X') X + c (X X')^2 X."""

import torch
from torch import Tensor

from heedful.pipeline.ops.hardware import has_fast_bf16

A, B, C = 3.4445, -4.7750, 2.0315  # Jordan et al. (2024)
ITERATIONS = 5


def orthogonalised(matrices: Tensor) -> Tensor:
    """(N, rows, columns) matrices with their singular values moved to near 1."""
    tall = matrices.size(1) > matrices.size(2)
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    if has_fast_bf16(x.device.type):
        x = plain_iterations(x.bfloat16())
    elif x.is_cuda:  # the norm is 1, so fp16 has the range
        x = plain_iterations(x.half())
    else:
        x = gram_iterations(x) if x.size(2) >= 2 * x.size(1) else plain_iterations(x)
    return (x.mT if tall else x).to(matrices.dtype).contiguous()


def plain_iterations(x: Tensor) -> Tensor:
    for _ in range(ITERATIONS):
        x = torch.baddbmm(x, _polynomial(x @ x.mT), x, beta=A)
    return x


def gram_iterations(x: Tensor) -> Tensor:
    """The same for a wide X, which only two matmuls touch. Half precision is too coarse for it.

    An iteration multiplies X by a symmetric Z, and so turns X X' into Z (X X') Z.
    """
    gram = x @ x.mT
    product = z = _multiplier(gram)
    for _ in range(ITERATIONS - 1):
        gram = z @ gram @ z
        z = _multiplier(gram)
        product = z @ product
    return product @ x


def _multiplier(gram: Tensor) -> Tensor:
    z = _polynomial(gram)
    z.diagonal(dim1=1, dim2=2).add_(A)
    return z


def _polynomial(gram: Tensor) -> Tensor:
    return torch.baddbmm(gram, gram, gram, beta=B, alpha=C)
