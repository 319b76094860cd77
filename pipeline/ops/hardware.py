"""What the machine is fast at, and the settings of the process that speed depends on."""

import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import get_args

import torch

from heedful.pipeline.schema import Precision
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.utils.allocator import keep_freed_memory

log = logging.getLogger(__name__)

HALVES: dict[object, torch.dtype] = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def tune_process() -> None:
    """Settings for a whole process, so the commands apply them and no import does."""
    keep_freed_memory(largest=2**30, in_all=2**31 - 1)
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
    kind = "cpu" if device is None else device.type
    with torch.random.fork_rng(
        [] if kind == "cpu" else [device], device_type="cuda" if kind == "cpu" else kind
    ):
        torch.default_generator.manual_seed(seed)
        if kind != "cpu":
            torch.get_device_module(kind).manual_seed(seed)
        yield


@contextmanager
def allowing_tf32() -> Iterator[None]:
    """Lets a GPU's tensor cores do fp32 matmuls too, with 10 bits of each factor."""
    matmul = torch.backends.cuda.matmul
    if (before := matmul.fp32_precision) != "tf32":
        matmul.allow_tf32 = True  # the older switch, which sets the newer too; torch reads both
    try:
        yield
    finally:
        if before != "tf32":
            matmul.allow_tf32, matmul.fp32_precision = False, before


@contextmanager
def evaluating(device: torch.device, precision: Precision | None = None) -> Iterator[None]:
    """For inference in this precision, or else in that of the caller's autocast."""
    mixed = torch.is_autocast_enabled(device.type) if precision is None else precision in HALVES
    with (
        _as_current(device),
        allowing_tf32(),
        # With its cache, which Lightning turns off, a search casts each weight only once.
        torch.autocast(device.type, HALVES.get(precision), enabled=mixed, cache_enabled=True),
    ):
        yield


def _as_current(device: torch.device) -> AbstractContextManager[object]:
    """Streams, graphs and seeds belong to the current GPU, whichever the tensors are on."""
    return torch.cuda.device(device) if device.type == "cuda" and device.index else nullcontext()


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def chosen_device(name: str | torch.device | None) -> torch.device:
    """From a user's `device=`. None and "auto" are the GPU if there is one."""
    try:
        device = torch.device(name) if name and name != "auto" else default_device()
    except RuntimeError:
        raise InputError(f"device={name} is not usable: choose cpu, cuda, cuda:N or mps.") from None
    require_usable(device, "device")
    return device


def require_usable(device: torch.device, setting: str) -> None:
    """`setting` is the key that chooses another device."""
    if device.type == "mps":
        if not torch.backends.mps.is_available():
            raise InputError(f"{setting}={device} is not usable: torch finds no Apple GPU here.")
        log.warning(
            "heedful has never been run on Apple's GPUs. `heedful check device=mps` tests it."
        )
    if device.type != "cuda":
        return
    if (device.index or 0) >= (count := torch.cuda.device_count()) or not torch.cuda.is_available():
        cause = f"it finds {count or 'no'} usable GPUs. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
        if not torch.backends.cuda.is_built():
            cause = "it was built for the CPU alone. Install a build for CUDA"
        raise InputError(
            f"torch {torch.__version__} cannot use {device}: {cause}, or add {setting}=cpu."
        )
    built = [
        int(found[1])
        for arch in torch.cuda.get_arch_list()
        if (found := re.match(r"sm_(\d+)", arch))
    ]
    major, minor = torch.cuda.get_device_capability(device)
    if 10 * major + minor < min(built, default=0):
        raise InputError(
            f"{torch.cuda.get_device_name(device)} has compute capability {major}.{minor}, and "
            f"torch {torch.__version__} was built for {min(built) / 10} and later. Install a build "
            f"of torch for an older CUDA (pytorch.org lists them), or add {setting}=cpu."
        )


def require_precision(precision: Precision | None, device: torch.device) -> None:
    if precision not in (None, *get_args(Precision)):
        raise InputError(f"precision={precision} is unknown: use 32-true, bf16-mixed or 16-mixed.")
    if precision == "bf16-mixed" and device.type == "cuda" and not has_fast_bf16(device):
        name = torch.cuda.get_device_name(device)
        raise InputError(f"{name} has no bf16. Use precision=16-mixed.")


def default_precision(devices: Sequence[torch.device]) -> Precision:
    """For training on all of them."""
    if all(map(has_fast_bf16, devices)):
        return "bf16-mixed"
    return "16-mixed" if devices[0].type == "cuda" else "32-true"


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":  # torch's own test knows the current device alone
        return bool(torch.version.hip) or torch.cuda.get_device_capability(device) >= (8, 0)
    # The test is private. Without it a CPU stays in fp32, which is never slow.
    is_supported = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return device.type == "cpu" and is_supported is not None and bool(is_supported())
