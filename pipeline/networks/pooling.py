"""One vector for a text, from the states of its tokens."""

import torch
from torch import Tensor

POOLINGS = ("mean", "cls", "max")


def pooled(states: Tensor, padding: Tensor, pooling: str) -> Tensor:
    """(B, D) from (B, S, D), without the (B, S) padding."""
    if pooling == "cls":
        return states[:, 0]
    if pooling == "max":
        return states.masked_fill(padding[:, :, None], -torch.inf).amax(1)
    return states.masked_fill(padding[:, :, None], 0).sum(1) / (~padding).sum(1)[:, None]
