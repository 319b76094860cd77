"""What the machine is fast at, and the settings of the process that speed depends on."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_process() -> None:
    """Settings for a whole process, so the commands apply them and no import does."""
    if platform.libc_ver()[0] == "glibc":
        # By default malloc returns large tensors to the system, and faults them in at every step.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_MMAP_THRESHOLD, 2**30)
    # The recurrent networks meet a few thousand shapes in bf16, and each needs a compiled kernel.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "4096")
    torch.set_flush_denormal(True)  # a CPU is many times slower on them, and softmax makes plenty


@contextmanager
def keeping_floating_point_mode() -> Iterator[None]:
    flushes = sys.float_info.min / 2 == 0
    torch.ones(1 << 20).sum()  # torch's threads keep the mode that they start in, so start them now
    try:
        yield
    finally:
        torch.set_flush_denormal(flushes)


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed the CPU's generator and the device's, and put both back afterwards."""
    on_cuda = device is not None and device.type == "cuda"
    with torch.random.fork_rng([device] if on_cuda else [], device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        if on_cuda:
            torch.cuda.manual_seed(seed)
        yield


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@cache
def has_fast_bf16(device_type: str) -> bool:
    if device_type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device_type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())
