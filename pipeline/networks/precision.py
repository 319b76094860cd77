"""Mixed precision without needless work.

In bf16 a CPU compiles a kernel for each new shape of a product, which takes longer than a small
product itself. So batches get round sizes, and small products of ever new shapes stay in fp32.
"""

import numpy as np
import torch
from torch import Tensor

from heedful.pipeline.networks.packed import Packed

ROUND_TOKENS = 32


def for_products(x: Tensor) -> Tensor:
    """`x` in the type that autocast gives matrix products, which would convert it at each use."""
    device = x.device.type
    return x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x


def is_cpu_bf16(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.bfloat16


def rounded_up(batch: Packed) -> Packed:
    """Where it pays, the batch with one more sequence, a filler whose results are to be cut off."""
    if not (batch.tokens.is_cpu and torch.is_autocast_enabled("cpu")):
        return batch
    filler = torch.arange(ROUND_TOKENS - len(batch.tokens) % ROUND_TOKENS)
    return Packed(
        torch.cat([batch.tokens, torch.zeros_like(filler)]),
        torch.cat([batch.positions, filler]),
        np.append(batch.lengths, len(filler)),
    )
