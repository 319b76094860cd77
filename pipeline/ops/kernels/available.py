"""Where our kernels take the place of torch's."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

log = logging.getLogger(__name__)

FEWEST_NUMBERS = 1 << 18  # in a tensor; with fewer, a launch takes longer than the work
HEAD_WIDTHS = (16, 32, 64)  # that the kernels take

_in_a_step = False  # for all threads, since autograd's own recomputes activations


@contextmanager
def with_our_kernels() -> Iterator[None]:
    """For our training step. A user's own loop may want the modules and values that they skip."""
    global _in_a_step
    before, _in_a_step = _in_a_step, True
    try:
        yield
    finally:
        _in_a_step = before


def kernels_apply(x: Tensor) -> bool:
    """Not by whether gradients are taken, since a pass without them may be repeated with."""
    if torch.compiler.is_compiling() or not (_in_a_step and x.is_cuda):
        return False
    is_large = x.numel() >= FEWEST_NUMBERS
    return is_large and torch.is_autocast_enabled("cuda") and has_triton(x.device)


@cache
def has_triton(device: torch.device) -> bool:
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    try:
        from triton.runtime import driver

        driver.active.get_current_target()  # which builds a module, as each kernel will
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        log.info(f"With Triton, a C compiler and Python's headers this would be faster: {cause}")
        return False
    return True
