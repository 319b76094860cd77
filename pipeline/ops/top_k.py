"""topk(totals + log_probs), over all the ways in which the hypotheses of a sentence can go on."""

import math

import numpy as np
import torch
from torch import Tensor

VECTOR = 64  # numbers that amax takes at a time


def plain_top_k(totals: Tensor, log_probs: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """From (B, K) and (B, K, V), the best (B, count) sums and their places among the K * V."""
    sums = (log_probs + totals[:, :, None]).flatten(1)
    best, places = sums.topk(min(count, sums.size(1)))
    return best, places


def top_k(totals: Tensor, log_probs: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """A CPU's topk is slow and its amax fast, and the best lie in the groups with the best maxima.

    A group is every n-th token of one hypothesis, so that amax runs along whole vectors.
    """
    batch, beam, size = log_probs.shape
    groups = VECTOR * math.ceil(size**0.5 / VECTOR)  # of each hypothesis
    members = size // groups
    if count > groups or members < 2 or not log_probs.is_cpu:
        return plain_top_k(totals, log_probs, count)
    maxima = log_probs[:, :, : members * groups].unflatten(2, (members, groups)).amax(2)
    sums = maxima.add_(totals[:, :, None]).flatten(1).numpy(force=True)
    hypotheses, first = np.divmod(sums.argpartition(-count)[:, -count:], groups)  # (B, count)
    chosen = (hypotheses * size + first)[:, :, None] + np.arange(members) * groups
    rest = np.arange(beam)[:, None] * size + np.arange(members * groups, size)  # in no group
    places = np.hstack([chosen.reshape(batch, -1), np.tile(rest.ravel(), (batch, 1))])
    of_tokens, of_totals = (torch.from_numpy(each) for each in (places, places // size))
    candidates = log_probs.flatten(1).gather(1, of_tokens) + totals.gather(1, of_totals)
    best, ranks = candidates.topk(count)
    return best, of_tokens.gather(1, ranks)
