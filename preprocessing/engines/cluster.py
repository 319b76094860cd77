"""The workers of a Dask cluster that shares our file system."""

import logging
import os
import pickle
import platform
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from heedful.preprocessing.engines.base import Engine, EngineError, R, T, code_version
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.utils.allocator import keep_freed_memory
from heedful.preprocessing.utils.log_levels import at_log_level

log = logging.getLogger(__name__)

_SECONDS_TO_CONNECT = 5
_PATHS_CHECKED = 16  # of those that one `require` names, since every worker looks for each
_TASKS_IN_A_MESSAGE = 256
_SAME_INSTALLATION = "Install the same heedful for every worker, and start them anew."


@dataclass(frozen=True)
class _Needs:
    version: str
    paths: tuple[str, ...] = ()


class ClusterEngine(Engine):
    """Dask decides where a task runs, and runs it elsewhere if its worker dies."""

    def __init__(self, address: str) -> None:
        self._address, self._needs = address, _Needs(code_version())
        self._client = _connect(address)
        threads = self._client.nthreads()
        if not threads:
            log.info("The scheduler at %s has no worker yet. Waiting for one.", address)
        elif max(threads.values()) > 1:
            log.warning(
                "The threads of a Dask worker share one core here. Start a process for each core: "
                "dask worker ADDRESS --nworkers CORES --nthreads 1."
            )

    def require(self, paths: Sequence[Path]) -> None:
        """Those that are there are asked now, and any later one before its first task."""
        some = map(str, paths[:: 1 + len(paths) // _PATHS_CHECKED])
        self._needs = replace(self._needs, paths=(*self._needs.paths, *some))
        with self._failures_as_messages():
            answers = self._client.run(pickle.loads, self._task(int), on_error="return")
            for answer in answers.values():
                if not isinstance(answer, OSError):  # a worker that has just left
                    _result(answer)

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        tasks = [self._task(partial(function, item)) for item in items]
        with self._failures_as_messages():
            options = {"key": "heedful", "pure": False, "batch_size": _TASKS_IN_A_MESSAGE}
            futures = deque(self._client.map(pickle.loads, tasks, **options) if tasks else ())
        while futures:
            with self._failures_as_messages():
                answer = futures.popleft().result()
            yield _result(answer)

    def close(self) -> None:
        with at_log_level(logging.CRITICAL, "distributed.client"):  # of a reconnection that ends
            self._client.close()

    def _task(self, call: Callable[[], object]) -> bytes:
        """Loading it runs it. To Dask it is bytes, so the scheduler needs no heedful."""
        return pickle.dumps(_Call((self._needs, pickle.dumps(call))))

    @contextmanager
    def _failures_as_messages(self) -> Iterator[None]:
        from distributed import KilledWorker

        try:
            yield
        except ImportError as error:
            raise EngineError(
                f"A worker of {self._address} has another version of heedful, or none ({error}). "
                + _SAME_INSTALLATION
            ) from None
        except KilledWorker as error:
            raise EngineError(
                f"Several workers died on one shard, the last at {error.last_worker.address}. See "
                "their logs, and give each more memory."
            ) from None
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, CancelledError | OSError):
                raise
            raise EngineError(f"The scheduler at {self._address} was lost.") from None


def _connect(address: str) -> Any:
    try:
        from distributed import Client
        from distributed.comm import resolve_address
    except ImportError:
        raise InputError("scheduler= needs Dask: pip install 'heedful[dask]'.") from None
    outcome: list[Any] = []

    def connect() -> None:
        try:
            resolve_address(address)  # a client that is given a malformed one does not close
            outcome.append(Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False))
        except Exception as error:  # whatever else listens there may answer anything
            outcome.append(error)

    # In a thread, because Dask waits without end for a port that is open and silent.
    thread = threading.Thread(target=connect, daemon=True)
    thread.start()
    thread.join(2 * _SECONDS_TO_CONNECT)
    if outcome and isinstance(outcome[0], Client):
        return outcome[0]
    raise EngineError(
        f"Cannot reach a Dask scheduler at scheduler={address} ({[*outcome, 'no answer'][0]}). "
        "Give the address that `dask scheduler` printed, or leave scheduler= out to work on this "
        "machine."
    )


@dataclass(frozen=True)
class _Call:
    arguments: tuple[_Needs, bytes]

    def __reduce__(self) -> tuple[Any, ...]:
        return _run, self.arguments


def _run(needs: _Needs, call: bytes) -> Any:
    """On a worker. A user's mistake is a result, or Dask would log it with a traceback."""
    _tune_worker()
    try:
        _check(needs)
        return pickle.loads(call)()
    except (InputError, OSError) as error:
        return error


@cache
def _tune_worker() -> None:
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    # Dask sets a threshold, which stops malloc from raising its own to these.
    keep_freed_memory(largest=2**25, in_all=2**26)


def _result(answer: Any) -> Any:
    if isinstance(answer, Exception):
        raise answer
    return answer


@lru_cache(4)
def _check(needs: _Needs) -> None:
    worker = f"A Dask worker on {platform.node()}"
    if code_version() != needs.version:
        raise EngineError(
            f"{worker} has another version of heedful ({code_version()}) than this command "
            f"({needs.version}). {_SAME_INSTALLATION}"
        )
    for path in needs.paths:
        if not os.access(path, os.R_OK):
            raise EngineError(
                f"{worker} cannot see {path}. The input and out= must lie on a file system that "
                "all workers share, under the same paths."
            )
