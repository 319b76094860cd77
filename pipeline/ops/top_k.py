"""topk(totals + log_probs), over all the ways in which the hypotheses of a sentence can go on."""

from functools import partial

import torch
from torch import Tensor

BLOCK = 64  # of the vocabulary


def plain_top_k(totals: Tensor, log_probs: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """From (B, K) and (B, K, V), the best (B, count) sums and their places among the K * V."""
    sums = (log_probs + totals[:, :, None]).flatten(1)
    best, places = sums.topk(min(count, sums.size(1)))
    return best, places


def top_k(totals: Tensor, log_probs: Tensor, count: int) -> tuple[Tensor, Tensor]:
    size, flat = log_probs.size(2), log_probs.flatten(1)
    if count > size // BLOCK or not flat.is_cpu:
        return plain_top_k(totals, log_probs, count)
    # A CPU's topk is slow and its amax fast, and the best lie in the blocks with the best maxima.
    arange, blocks = partial(torch.arange, device=flat.device), size // BLOCK
    maxima = log_probs[:, :, : blocks * BLOCK].unflatten(2, (blocks, BLOCK)).amax(3)
    chosen = (maxima + totals[:, :, None]).flatten(1).topk(count).indices
    within = (chosen // blocks * size + chosen % blocks * BLOCK)[:, :, None] + arange(BLOCK)
    rest = arange(totals.size(1))[:, None] * size + arange(blocks * BLOCK, size)
    places = torch.cat([within.flatten(1), rest.flatten().expand(len(flat), -1)], 1)
    best, ranks = (flat.gather(1, places) + totals.gather(1, places // size)).topk(count)
    return best, places.gather(1, ranks)
