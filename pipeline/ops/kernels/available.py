"""Where our kernels take the place of torch's."""

import logging
from functools import cache

import torch
from torch import Tensor

log = logging.getLogger(__name__)

FEWEST_NUMBERS = 1 << 18  # in a tensor; with fewer, a launch takes longer than the work
HEAD_WIDTHS = (16, 32, 64)  # that the kernels take


def kernels_apply(x: Tensor) -> bool:
    """Not by whether gradients are taken, since a pass without them may be repeated with."""
    if not x.is_cuda or torch.compiler.is_compiling() or not torch.is_autocast_enabled("cuda"):
        return False
    return x.numel() >= FEWEST_NUMBERS and has_triton(x.device)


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
