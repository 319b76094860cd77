"""Choices that follow the machine."""

import ctypes
import os
import platform
from functools import cache
from typing import Any

import torch

CPU_MICRO_BATCH = 4_096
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


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@cache
def has_fast_bf16(device_type: str) -> bool:
    if device_type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device_type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def default_precision(device_type: str) -> str:
    if has_fast_bf16(device_type):
        return "bf16-mixed"
    return "16-mixed" if device_type == "cuda" else "32-true"


def default_micro_batch(device_type: str, architecture: dict[str, Any], weights: int) -> int:
    """Tokens in one forward pass: on a GPU, a cautious estimate of what its memory holds."""
    if device_type != "cuda":
        return CPU_MICRO_BATCH
    free = torch.cuda.get_device_properties(0).total_memory - 24 * weights - 2**31
    layers = sum(value for key, value in architecture.items() if key.endswith("layers"))
    if "state_width" in architecture:  # attention keeps a vector for each pair of tokens
        bytes_for_a_token = architecture["state_width"] * (400 * layers + 1_000)
    else:
        bytes_for_a_token = 160 * layers * architecture["width"]
    return int(max(512, free // bytes_for_a_token))
