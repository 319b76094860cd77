"""An output bias that knows how common each token is, which spares a model its first steps."""

import numpy as np
import torch
from torch import Tensor

from heedful.pipeline.ops.packed import Ints
from heedful.preprocessing.storage.split import Split

COUNTED_RECORDS = 8_192


def counted_records(split: Split) -> Ints:
    return np.arange(0, len(split), -(-len(split) // COUNTED_RECORDS))


def log_frequencies(tokens: Ints, vocab_size: int) -> Tensor:
    """(V,), less their mean."""
    logs = np.log(np.bincount(tokens, minlength=vocab_size) + 0.5)
    return torch.from_numpy(logs - logs.mean())
