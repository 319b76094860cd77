"""By default malloc returns large arrays to the system, and faults them in at each use."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # of glibc's malloc.h


def keep_freed_memory(largest: int, in_all: int) -> None:
    """For this whole process: blocks of up to `largest` bytes, and `in_all` at the heap's end."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, in_all)
        mallopt(_M_MMAP_THRESHOLD, largest)
