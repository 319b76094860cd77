"""Building the network of a config.json, at a cost that its weights justify."""

import threading
from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.ops.skip_init import SkipInit
from heedful.preprocessing.errors import InputError

# Room for parts that are not stored, and for naming the weight where the two differ only a little.
_TIMES, _SPARE_TENSORS, _SPARE_NUMBERS = 3, 100, 10_000_000


def build_for(architecture: Architecture, weights: Mapping[str, Tensor], name: str) -> nn.Module:
    """A module registers a parameter before it fills it, so one too large is never paid for."""
    stored = sum(weight.numel() for weight in weights.values())
    tensors, numbers = _TIMES * len(weights) + _SPARE_TENSORS, _TIMES * stored + _SPARE_NUMBERS
    builder = threading.get_ident()

    def count(module: nn.Module, attribute: str, parameter: nn.Parameter) -> None:
        nonlocal tensors, numbers
        if threading.get_ident() != builder or nn.parameter.is_lazy(parameter):
            return
        tensors, numbers = tensors - 1, numbers - parameter.numel()
        if tensors < 0 or numbers < 0:
            raise InputError(
                f"The config.json of {name} calls for a far larger network than its weights, "
                f"which are {stored:,} numbers in {len(weights):,} tensors. Restore it."
            )

    with register_module_parameter_registration_hook(count), SkipInit():
        return architecture.build()
