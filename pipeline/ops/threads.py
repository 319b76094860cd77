"""As many CPU threads as there are free cores.

Threads spin as they wait for each other at the end of every op. So one that shares its core with
other work makes all of them many times slower than a single thread.
"""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

import torch

SECONDS_BETWEEN_LOOKS = 0.5
TOLERATED = 0.35  # of a core; a busy program that competes with one of our threads gets a half
_CORE_TIMES = Path("/proc/stat")


class Usage(NamedTuple):
    at: float
    by_others: float  # seconds, on the cores that we may use

    @classmethod
    def now(cls) -> "Usage":
        ours = {f"cpu{core}" for core in os.sched_getaffinity(0)}
        rows = (line.split() for line in _CORE_TIMES.read_text().splitlines())
        ticks = sum(int(each) for row in rows if row[0] in ours for each in row[1:4])  # not idle
        return cls(time.monotonic(), ticks / os.sysconf("SC_CLK_TCK") - time.process_time())


class _Sharing:
    def __init__(self) -> None:
        self.most, self.usage = torch.get_num_threads(), Usage.now()

    def adjust(self) -> None:
        if time.monotonic() - self.usage.at < SECONDS_BETWEEN_LOOKS:
            return
        earlier, self.usage = self.usage, Usage.now()
        taken = (self.usage.by_others - earlier.by_others) / (self.usage.at - earlier.at)
        free = math.floor(len(os.sched_getaffinity(0)) - taken + TOLERATED)
        _use(max(1, min(self.most, free)))


_sharing: ContextVar[_Sharing | None] = ContextVar("sharing", default=None)


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Lets `fit_threads` act, unless the user has chosen a number. It needs Linux."""
    sharing = _Sharing() if _CORE_TIMES.exists() else None
    token = _sharing.set(sharing)
    try:
        yield
    finally:
        _sharing.reset(token)
        if sharing:
            _use(sharing.most)


def fit_threads() -> None:
    """Call it between batches."""
    if sharing := _sharing.get():
        sharing.adjust()


def _use(threads: int) -> None:
    # Lightning too chooses a number, when it starts several ranks.
    chosen = os.environ.keys() & {"OMP_NUM_THREADS", "MKL_NUM_THREADS"}
    if not chosen and threads != torch.get_num_threads():  # setting it empties a cache of kernels
        torch.set_num_threads(threads)
