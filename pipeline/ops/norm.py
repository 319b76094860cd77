"""Layer norms, with the sum before them and the cast after them, which a GPU does in one kernel."""

import torch
from torch import Tensor, nn

from heedful.pipeline.ops.dropout import Dropout
from heedful.pipeline.ops.kernels.available import kernels_apply
from heedful.pipeline.ops.precision import for_matmuls, matmul_dtype

WIDEST = 4_096  # row that the kernel holds in registers


def normed_for_matmuls(norm: nn.Module, x: Tensor) -> Tensor:
    """for_matmuls(norm(x))"""
    if not (isinstance(norm, nn.LayerNorm) and _fuses(norm, x)):
        return for_matmuls(norm(x))
    return _fused(norm, x, None, 0.0)[1]


def added_and_normed(norm: nn.LayerNorm, x: Tensor, update: Tensor, dropout: Dropout) -> Tensor:
    """norm(x + dropout(update)). The kernel also leaves it cast, for `sum_for_matmuls`."""
    if not _fuses(norm, x):
        normed: Tensor = norm(dropout.added(x, update))
        return normed
    full, cast = _fused(norm, x, update, dropout.active_p)
    vars(full)["cast"] = full._version, cast
    return full


def sum_for_matmuls(x: Tensor) -> Tensor:
    """for_matmuls(x), with no work if `added_and_normed` made x and no hook has touched it."""
    if torch.compiler.is_compiling() or "cast" not in vars(x):
        return for_matmuls(x)
    version, cast = vars(x)["cast"]
    is_touched = version != x._version or x.retains_grad or x._backward_hooks
    return for_matmuls(x if is_touched else cast)


def _fuses(norm: nn.LayerNorm, x: Tensor) -> bool:
    """The kernel does not call the module, and so would pass by its hooks, such as FSDP's."""
    if not (kernels_apply(x) and x.ndim == 2 and x.size(1) <= WIDEST):
        return False
    return type(norm) is nn.LayerNorm and not (norm._forward_pre_hooks or norm._forward_hooks)


def _fused(norm: nn.LayerNorm, x: Tensor, update: Tensor | None, p: float) -> tuple[Tensor, Tensor]:
    from heedful.pipeline.ops.kernels.norm import AddAndNorm

    full, cast = AddAndNorm.apply(x, update, norm.weight, norm.bias, norm.eps, p, matmul_dtype(x))
    return full, cast
