"""Worker processes on this machine."""

import logging
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from multiprocessing.connection import wait
from typing import Any

from heedful.preprocessing.engines.base import Engine, EngineError, R, T

log = logging.getLogger(__name__)


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class LocalEngine(Engine):
    """The same processes serve every step, so their caches last."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._pool: ProcessPoolExecutor | None = None
        self._has_worked = False  # whether this pool has given a result
        self._closing = ExitStack()

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        waiting = deque(items)
        while waiting:
            pool = self._pool or self._start()
            try:
                futures = deque(pool.submit(function, item) for item in waiting)
                while futures:
                    result = futures.popleft().result()
                    waiting.popleft()
                    self._has_worked = True
                    yield result
            except BrokenProcessPool:
                if not self._has_worked:
                    raise EngineError(
                        f"One of the {self._workers} worker processes ended early, as when memory "
                        "runs out. Use fewer: with workers=1 there is no further process."
                    ) from None
                log.warning("A worker process ended early. New ones take the unfinished shards.")
                self.close()

    def close(self) -> None:
        self._closing.close()
        self._pool, self._has_worked = None, False

    def _start(self) -> ProcessPoolExecutor:
        # Spawned, because a fork would inherit the locks of the tokenizer's threads.
        context = multiprocessing.get_context("spawn")
        lifeline, our_end = context.Pipe(duplex=False)
        self._pool = ProcessPoolExecutor(self._workers, context, _become_worker, (lifeline,))
        self._closing.callback(lifeline.close)
        self._closing.callback(self._pool.shutdown, cancel_futures=True)
        self._closing.callback(our_end.close)  # first, since a task may have minutes to go
        return self._pool


def _become_worker(lifeline: Any) -> None:
    """It exits when the other end of the lifeline closes, as it does when the parent dies."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    threading.Thread(target=_exit_after, args=(lifeline,), daemon=True).start()


def _exit_after(lifeline: Any) -> None:
    wait([lifeline])
    os._exit(1)
