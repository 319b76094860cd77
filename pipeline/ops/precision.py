"""Mixed precision without needless work."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

from heedful.pipeline.ops.kernels.available import kernels_apply

Forward = TypeVar("Forward", bound=Callable[..., Any])


def matmul_dtype(x: Tensor) -> torch.dtype:
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


def for_matmuls(x: Tensor) -> Tensor:
    """`x` in the type that autocast gives a matmul, which would cast it anew at each use."""
    return x.to(matmul_dtype(x))


def in_full_precision(layer: nn.Linear, x: Tensor) -> Tensor:
    """layer(x), for a layer too small to gain from half precision, whose output needs digits."""
    with torch.autocast(x.device.type, enabled=False):
        output: Tensor = layer(x.to(layer.bias.dtype))
    return output


def is_cpu_bf16(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.bfloat16


def side_by_side(x: Tensor, *layers: nn.Linear) -> Sequence[Tensor]:
    """[layer(x) for layer in layers], which a GPU trains faster as one matmul."""
    if len(layers) == 1 or not (x.is_cuda and torch.is_grad_enabled()):
        return [layer(x) for layer in layers]
    weight, bias = (
        torch.cat([getattr(each, name) for each in layers]) for name in ("weight", "bias")
    )
    return nn.functional.linear(x, weight, bias).chunk(len(layers), -1)


def in_parts(x: Tensor, layer: nn.Linear, *widths: int) -> Sequence[Tensor]:
    """layer(x).split(widths, -1), with no bias. Kernels are far faster on contiguous parts."""
    if kernels_apply(x) or (x.is_cpu and not torch.compiler.is_compiling()):
        return [nn.functional.linear(x, part) for part in layer.weight.split(widths)]
    return torch.split(layer(x), list(widths), -1)


@contextmanager
def weights_cast_together(module: nn.Module) -> Iterator[None]:
    """On a GPU, cast the module's weights for autocast in one kernel, and their gradients in one.

    Autocast launches two for each use of each weight, which is a third of a small model's step.
    """
    places = [
        (owner, name, weight)
        for owner in (module.modules() if _casts_eagerly() else ())
        if not isinstance(owner, nn.LayerNorm)
        for name, weight in owner._parameters.items()
        if weight is not None and weight.is_cuda and weight.dtype == torch.float32
    ]
    copies = _CastTogether.apply(*(weight for _, _, weight in places)) if places else ()
    try:
        for (owner, name, _), half in zip(places, copies, strict=True):
            vars(owner)[name] = half  # an attribute hides the parameter of its name
        yield
    finally:
        for owner, name, _ in places:
            vars(owner).pop(name, None)


def casts_weights_together(forward: Forward) -> Forward:
    """For the `forward` of a block. One block at a time, so DDP can send gradients meanwhile."""

    @wraps(forward)
    def casting(self: nn.Module, *arguments: Any) -> Any:
        if not _casts_eagerly():
            return forward(self, *arguments)
        with weights_cast_together(self):
            return forward(self, *arguments)

    return cast(Forward, casting)


def _casts_eagerly() -> bool:
    training = torch.is_grad_enabled() and not torch.compiler.is_compiling()
    return training and torch.is_autocast_enabled("cuda")


class _CastTogether(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *weights: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        return _cast(weights, torch.get_autocast_dtype("cuda"))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        used = iter(_cast([grad for grad in grads if grad is not None], torch.float32))
        return tuple(None if grad is None else next(used) for grad in grads)


def _cast(tensors: Sequence[Tensor], dtype: torch.dtype) -> tuple[Tensor, ...]:
    copies = [torch.empty_like(each, dtype=dtype) for each in tensors]
    torch._foreach_copy_(copies, list(tensors))
    return tuple(copies)
