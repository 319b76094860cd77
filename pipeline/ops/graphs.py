"""CUDA graphs: the kernels of some work are recorded once, and then launched in one call.

A graph repeats kernels and no Python. So the work must find all that varies in its batch, or in
tensors that change in place, and must leave its results in tensors that were made outside it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from heedful.pipeline.ops.flat_batch import FlatBatch

# Of the norm of a tensor's change. Some kernels add in no fixed order, and bf16 magnifies that.
TOLERANCE = 0.05
MOST_COMPARED_BYTES = 2**31  # they are copied, for which a large model may leave no room

Work = Callable[[Any], object]  # on a batch
Changed = Callable[[], Sequence[Tensor]]  # the tensors that it writes to


class ReplayDiffers(RuntimeError):
    """A graph's first replay did not give the eager result."""


@dataclass
class _Recording:
    graph: torch.cuda.CUDAGraph
    inputs: FlatBatch  # on the device, where the graph reads them
    compared: bool = False


class Graphs:
    """Those of one stream. They share their memory, and so must run one at a time.

    A graph that is freed takes its stream's cuBLAS workspace with it, which the others still use.
    So they live and end together, and no other `Graphs` may have this stream meanwhile.
    """

    def __init__(self, stream: torch.cuda.Stream) -> None:
        self.device, self._stream, self._pool = (
            stream.device,
            stream,
            torch.cuda.graph_pool_handle(),
        )
        self._recordings: dict[tuple[Work, str], _Recording] = {}

    def run(self, work: Work, batch: FlatBatch, changed: Changed | None = None) -> None:
        """work(batch). Only a static batch's is recorded, after its first run and for its shape.

        With `changed`, the first replay is compared with the eager result. It has other inputs than
        the recording had, so a value that was frozen shows.
        """
        recording = self._recordings.get((work, batch.signature or ""))
        if recording is None:
            # Not on our stream, which would get an event when the pinned memory is freed.
            inputs = batch.to(self.device)
            # Also makes what is made on first use: an optimizer's state, the libraries' workspaces.
            with self._on_own_stream():
                work(inputs.unpacked())
            if batch.signature is not None:
                self._recordings[work, batch.signature] = self._recorded(work, inputs)
            return
        if len(batch.buffer):
            recording.inputs.buffer.copy_(batch.buffer, non_blocking=True)
        tensors = [] if changed is None or recording.compared else changed()
        recording.compared = True
        if 0 < sum(each.nbytes for each in tensors) <= MOST_COMPARED_BYTES:
            self._replay_and_compare(work, recording, tensors)
        else:
            recording.graph.replay()

    def _recorded(self, work: Work, inputs: FlatBatch) -> _Recording:
        graph = torch.cuda.CUDAGraph()
        # The loader's thread pins memory meanwhile, which the default mode forbids in all threads.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            work(inputs.unpacked())
        return _Recording(graph, inputs)

    def _replay_and_compare(
        self, work: Work, recording: _Recording, changed: Sequence[Tensor]
    ) -> None:
        tensors = [each.detach() for each in changed]
        copies = [each.clone() for each in tensors]
        with torch.random.fork_rng([self.device]), self._on_own_stream():  # for the same dropout
            work(recording.inputs.unpacked())
        changes = _distances(tensors, copies)
        swap(tensors, copies)  # the eager results are now the copies
        recording.graph.replay()
        errors = _distances(tensors, copies)
        # A run that has diverged is not the graph's fault.
        if (wrong := changes.isfinite() & ~(errors <= TOLERANCE * changes)).any():
            worst = float((errors / changes)[wrong].max())
            raise ReplayDiffers(f"A CUDA graph's result is {worst:.0%} off the eager one.")

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        """Autograd remembers streams, and a recording may touch none but its own."""
        usual = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(usual)
        with torch.cuda.stream(self._stream):
            yield
        usual.wait_stream(self._stream)


@torch.no_grad()
def swap(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> None:
    """The values, and not the addresses, which a graph holds."""
    for one, other in zip(ours, theirs, strict=True):
        kept = one.clone()
        one.copy_(other)
        other.copy_(kept)


def _distances(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> Tensor:
    return torch.stack([one.dist(other) for one, other in zip(ours, theirs, strict=True)])
