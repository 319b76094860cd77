"""Input in chunks: full ones where it flows, and whatever has come when a pipe pauses."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from queue import Empty, Queue
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")

LINES_AT_ONCE = 2_000
PAUSE = 0.05  # seconds


def chunks(items: Iterable[T], size: int | None, *, may_pause: bool = False) -> Iterator[list[T]]:
    remaining, size = iter(items), min(size or LINES_AT_ONCE, sys.maxsize)
    if not may_pause or size == 1:
        yield from iter(lambda: list(islice(remaining, size)), [])
        return
    waiting: Queue[Any] = Queue(size)  # items, and last an exception

    def read(stream: object) -> None:  # it holds the stream, which Python's exit could not close
        try:
            while True:
                waiting.put(next(remaining))
        except Exception as error:
            waiting.put(error)

    Thread(target=read, args=[sys.stdin], daemon=True).start()
    while True:
        chunk = [waiting.get()]
        with suppress(Empty):
            while len(chunk) < size and not isinstance(chunk[-1], Exception):
                chunk.append(waiting.get(timeout=PAUSE))
        if isinstance(chunk[-1], StopIteration):
            yield from filter(None, [chunk[:-1]])
            return
        if isinstance(chunk[-1], Exception):
            raise chunk[-1]
        yield chunk
