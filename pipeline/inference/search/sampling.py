"""Sampling from the likeliest tokens, for any network with the `Seq2Seq` protocol."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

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
    absent: int | None = None,
    seeds: Sequence[Sequence[int]],
    top_k: int,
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
        if absent is not None:
            logits[..., absent].fill_(-torch.inf)
        log_probs = logits[:, 0].float().log_softmax(-1)  # (B, V)
        log_probs.index_fill_(1, not_first if length == 1 else never, -torch.inf)
        likeliest, ids = log_probs.topk(min(top_k, log_probs.size(1)))
        # Unlike a search in the cumulative sum, an argmax with Gumbel noise almost never turns on
        # the last bits, which depend on the batch.
        draws = np.stack([generators[row].gumbel(size=ids.size(1)) for row in active])
        noise = to_device(torch.from_numpy(draws).float(), device)
        chosen = ids.gather(1, (likeliest / temperature + noise).argmax(1, keepdim=True))[:, 0]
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
