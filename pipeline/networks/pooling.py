"""One vector for a text, from the states of its tokens."""

import torch
from torch import Tensor, nn

from heedful.pipeline.ops.packed import Bounds


def pooled(states: Tensor, padding: Tensor, pooling: str) -> Tensor:
    """(B, D) from (B, S, D), without the (B, S) padding. The names are sentence-transformers'."""
    if pooling == "cls":
        return states[:, 0]
    if pooling == "max":
        return states.masked_fill(padding[:, :, None], -torch.inf).amax(1)
    states, weights = states.masked_fill(padding[:, :, None], 0), (~padding).long()
    if pooling == "weightedmean":
        weights = weights * weights.cumsum(1)
    elif pooling == "lasttoken":
        weights = weights * (weights.cumsum(1) == weights.sum(1, keepdim=True))
    total = weights.sum(1, keepdim=True).to(states.dtype)
    sums = (states * weights[:, :, None]).sum(1)
    return sums / (total.sqrt() if pooling == "mean_sqrt_len_tokens" else total)


def packed_mean(states: Tensor, sequences: Bounds) -> Tensor:
    """(B, D) from (T, D). Padding short queries to long passages would cost more than the sum."""
    rows = torch.arange(int(sequences.lengths.sum()), device=states.device)
    return nn.functional.embedding_bag(rows, states, sequences.offsets[:-1].long(), mode="mean")
