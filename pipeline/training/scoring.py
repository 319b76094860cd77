"""Scoring validation records outside Lightning's loop, with all ranks at work."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from heedful.pipeline.tasks.base import Examples, Task
from heedful.preprocessing.errors import InputError

_PROBES = (4, 256)  # records; some scores exist only where a kind of record does


@contextmanager
def in_evaluation(network: nn.Module) -> Iterator[None]:
    was_training = network.training
    network.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        network.train(was_training)


def spread_over(examples: Examples, count: int) -> Any:
    """At most so many records, evenly from the first to the last."""
    return np.unique(np.linspace(0, len(examples.split) - 1, count).astype(np.int64))


def require_score(task: Task, valid: Examples, name: str) -> None:
    """A few records show which scores the task gives for this data."""
    for count in _PROBES:
        with in_evaluation(task.network):
            results = task.eval_step(valid.eval_batch(spread_over(valid, count)), final=False)
        names = [key for key, value in task.metrics(results).items() if isinstance(value, float)]
        if name in names:
            return
    raise InputError(f"monitor={name} is no score of this data. Choose from: {', '.join(names)}.")
