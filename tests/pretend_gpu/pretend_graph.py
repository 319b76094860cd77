"""CUDA graphs, streams and events for the pretend GPU.

A recording keeps each kernel with its very memory and numbers, and leaves all tensors as they were.
A replay repeats those kernels and no Python. So, as on a GPU, what was read on the host is frozen
and a tensor that was replaced is not seen. What a graph has allocated is junk outside its replays.
"""

from contextlib import contextmanager
from typing import ClassVar
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import _disable_current_modes

RANDOM_STATE = "get_rng_state", "set_rng_state"


def mapped(function, value):
    """Over the tensors of a call's arguments or results. Far quicker than torch's pytrees."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)([mapped(function, x) for x in value])
    if isinstance(value, dict):
        return {key: mapped(function, each) for key, each in value.items()}
    return value


def tensors_in(value):
    found = []
    mapped(found.append, value)
    return found


class Graph:
    recording: ClassVar["Graph | None"] = None
    calls = None  # the pretend GPU's counter

    def __init__(self):
        self.kernels, self.own, self.before = [], {}, {}

    def __del__(self):
        self.stream.workspace = object()

    def will_run(self, func, args, kwargs):
        """Keeps what the call is about to change."""
        given = dict(zip((each.name for each in func._schema.arguments), args, strict=False))
        for argument in func._schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                for tensor in tensors_in((given | kwargs).get(argument.name)):
                    memory = tensor.untyped_storage()
                    if memory.data_ptr() not in self.own and memory.data_ptr() not in self.before:
                        self.before[memory.data_ptr()] = memory, memory.clone()

    def has_run(self, kernel, args, kwargs, result):
        """`kernel` is None where the call only allocates."""
        inputs = {each.untyped_storage().data_ptr() for each in tensors_in((args, kwargs))}
        made = [each.untyped_storage() for each in tensors_in(result)]
        self.own |= {each.data_ptr(): each for each in made if each.data_ptr() not in inputs}
        if kernel is not None:  # with the shapes that they have now
            self.kernels.append((kernel, *mapped(torch.Tensor.detach, (args, kwargs, result))))

    def repeating(self, function):
        def noted(*arguments):
            self.kernels.append((function, arguments, {}, result := function(*arguments)))
            return result

        return noted

    def replay(self):
        assert self.workspace is self.stream.workspace, "another graph has freed cuBLAS's memory"
        self.calls["graph"] += 1
        with _disable_current_modes(), torch.no_grad():
            for kernel, args, kwargs, result in self.kernels:
                again = kernel(*args, **kwargs)
                for old, new in zip(tensors_in(result), tensors_in(again), strict=True):
                    if old.data_ptr() != new.data_ptr():
                        old.copy_(new)
            self.spoil_own_memory()

    def spoil_own_memory(self):
        for memory in self.own.values():
            memory.fill_(255)  # NaN


@contextmanager
def recording(graph, pool, stream, capture_error_mode):
    assert capture_error_mode == "thread_local" and Graph.recording is None
    # CUDA's generator can be turned back within a graph, as activation checkpointing does it.
    turning = {name: graph.repeating(getattr(torch, name)) for name in RANDOM_STATE}
    Graph.recording, graph.stream, graph.workspace = graph, stream, stream.workspace
    try:
        with torch.random.fork_rng([]), on_stream(stream), patch.multiple(torch, **turning):
            yield
    finally:
        Graph.recording = None
    with _disable_current_modes():
        for memory, copy in graph.before.values():
            memory.copy_(copy)
        graph.before.clear()
        graph.spoil_own_memory()


class Stream:
    current: ClassVar["Stream"]

    def __init__(self, device=None, priority=0):
        self.device, self.workspace = device, object()
        self.event = None  # the latest that it has waited for

    def wait_stream(self, other):
        assert Graph.recording is None

    def wait_event(self, event):
        Graph.calls["wait_event"] += 1
        self.event = event


Stream.current = Stream()


@contextmanager
def on_stream(stream):
    usual, Stream.current = Stream.current, stream
    try:
        yield
    finally:
        Stream.current = usual


class Event:
    """`on_record` stands for the work of a stream that waits for it, at the earliest moment."""

    def __init__(self, external=False):
        self.external, self.on_record = external, lambda: None

    def record(self):
        if Graph.recording is None:
            self.on_record()
        elif self.external:  # any other only orders the graph's own kernels
            Graph.recording.kernels.append((lambda: self.on_record(), (), {}, None))


REPLACEMENTS = {
    "CUDAGraph": Graph,
    "graph": recording,
    "graph_pool_handle": object,
    "Stream": Stream,
    "stream": on_stream,
    "current_stream": lambda device=None: Stream.current,
    "Event": Event,
    "is_current_stream_capturing": lambda: Graph.recording is not None,
}
