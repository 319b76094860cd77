"""Building a network whose weights are about to be replaced."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import init
from torch.overrides import TorchFunctionMode

_DRAWS = {Tensor.normal_, Tensor.uniform_, init.normal_, init.uniform_, init.kaiming_uniform_}


class SkipInit(TorchFunctionMode):
    """Within it, a parameter gets zeros for random numbers, which cost more than reading it."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in _DRAWS and isinstance(weight := (args or [kwargs["tensor"]])[0], nn.Parameter):
            weight.detach().zero_()
            return weight
        return func(*args, **kwargs)
