"""Ancestral sampling, for any network with the `Seq2Seq` protocol."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.inference.search.beam import Hypothesis
from heedful.pipeline.networks.seq2seq import Seq2Seq
from heedful.pipeline.ops.packed import Packed, as_indices, to_device


@torch.no_grad()
def sample(
    network: Seq2Seq[Any],
    source: Packed,
    *,
    limits: Sequence[int],
    start: int,
    end: int,
    banned: Sequence[int],
    seeds: Sequence[Sequence[int]],
    temperature: float = 1.0,
    length_penalty: float = 1.0,
) -> list[Hypothesis]:
    """One for each sentence, from a generator of its own. Its score is as in `beam_search`."""
    device, generators = source.tokens.device, list(map(np.random.default_rng, seeds))
    never, not_first = (as_indices(np.array(ids), device) for ids in (banned, [*banned, end]))
    drawn: list[list[int]] = [[] for _ in limits]
    active, limit, totals = np.arange(len(limits)), np.array(limits), np.zeros(len(limits))
    state, words = network.begin_search(source, 1, max(limits)), np.full(len(limits), start)
    for length in range(1, max(limits) + 1):
        logits, state = network.step(as_indices(words[:, None], device), state)
        log_probs = logits[:, 0].float().log_softmax(-1)  # (B, V)
        log_probs.index_fill_(1, not_first if length == 1 else never, -torch.inf)
        chosen = _draw(log_probs / temperature, [generators[row] for row in active])
        totals[active] += log_probs.gather(1, chosen[:, None])[:, 0].cpu().numpy()
        words = chosen.cpu().numpy()
        for row, word in zip(active, words.tolist(), strict=True):
            drawn[row].append(word)
        kept = np.flatnonzero((words != end) & (limit[active] > length))
        if not len(kept):
            break
        parents = np.zeros((len(kept), 1), np.int64)
        state = network.reorder(state, as_indices(kept, device), as_indices(parents, device))
        active, words = active[kept], words[kept]
    return [
        Hypothesis(
            [id_ for id_ in ids if id_ != end], total / len(ids) ** length_penalty, end in ids
        )
        for ids, total in zip(drawn, totals.tolist(), strict=True)
    ]


def _draw(logits: Tensor, generators: list[np.random.Generator]) -> Tensor:
    """From the softmax of each (V,) row: a block of sqrt(V) tokens, and then one of those.

    Each is an argmax with Gumbel noise. Unlike a search in the cumulative sum, that almost never
    turns on the last bits, which depend on the batch.
    """
    side = math.isqrt(logits.size(1) - 1) + 1
    padded = nn.functional.pad(logits, (0, side * side - logits.size(1)), value=-torch.inf)
    blocks = padded.unflatten(1, (side, side))
    draws = np.stack([each.gumbel(size=(2, side)) for each in generators]).astype(np.float32)
    noise = to_device(torch.from_numpy(draws), logits.device)
    block = (blocks.logsumexp(2) + noise[:, 0]).argmax(1)
    within = blocks.take_along_dim(block[:, None, None], 1)[:, 0] + noise[:, 1]
    return torch.add(block * side, within.argmax(1))
