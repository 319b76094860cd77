"""Batched beam search, for any network with the `Seq2Seq` protocol."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from heedful.pipeline.networks.seq2seq import Seq2Seq
from heedful.pipeline.ops.packed import Packed, as_indices, to_device
from heedful.pipeline.ops.top_k import top_k
from heedful.preprocessing.utils.arrays import Array


class Hypothesis(NamedTuple):
    tokens: list[int]  # without <start> and <end>
    score: float  # log probability / length ** length_penalty, where <end> counts
    finished: bool


@torch.no_grad()
def beam_search(
    network: Seq2Seq[Any],
    source: Packed,
    *,
    limits: Sequence[int],
    start: int,
    end: int,
    banned: Sequence[int],
    beam: int,
    n_best: int = 1,
    length_penalty: float = 1.0,
    free_tokens: int | None = None,
) -> list[list[Hypothesis]]:
    """For each sentence its best hypotheses, of at most `limits` tokens with <end>.

    A hypothesis has at least one token before <end>. Finished ones rank above those that the limit
    cut off. A sentence leaves the batch when no live hypothesis could enter its list even with
    `free_tokens` more of probability 1. With None, they may reach to the limit, and none is missed.
    The hypotheses live on the host, which waits for the device once in a step.
    """
    device = source.tokens.device
    found: list[list[Hypothesis]] = [[] for _ in limits]
    active, limit = np.arange(len(limits)), np.array(limits)
    to_beat = np.full(len(limits), -np.inf)  # the last score of each full list
    never, not_first = (as_indices(np.array(ids), device) for ids in (banned, [*banned, end]))
    state = network.encode(source)
    tokens = np.full((len(active), 1, 1), start)  # (B, K, length so far)
    totals = np.zeros((len(active), 1), np.float32)  # (B, K) log probabilities
    for length in range(1, max(limits) + 1):
        logits, state = network.step(as_indices(tokens[:, :, -1], device), state)
        log_probs = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
        log_probs.index_fill_(2, not_first if length == 1 else never, -torch.inf)
        # Of 2K candidates at most K end here, which leaves K to go on with.
        so_far = to_device(torch.from_numpy(totals), device)
        totals, places = _on_host(*top_k(so_far, log_probs, 2 * beam))
        parents, words = np.divmod(places, log_probs.size(2))
        ends, divisor = words == end, length**length_penalty

        for row, rank in zip(*np.nonzero((ends & np.isfinite(totals))[:, :beam]), strict=True):
            ids, sentence = tokens[row, parents[row, rank], 1:].tolist(), active[row]
            best = [*found[sentence], Hypothesis(ids, totals[row, rank].item() / divisor, True)]
            found[sentence] = sorted(best, key=lambda each: -each.score)[:n_best]
            if len(best) >= n_best:
                to_beat[sentence] = found[sentence][-1].score

        live = np.arange(len(active))[:, None], ends.argsort(axis=1, kind="stable")[:, :beam]
        totals, parents = np.where(ends, -np.inf, totals)[live], parents[live]
        tokens = np.concatenate([tokens[live[0], parents], words[live][:, :, None]], 2)

        for row in np.flatnonzero(limit[active] == length):
            best = found[active[row]]
            for ids, total in zip(tokens[row, :, 1:].tolist(), totals[row].tolist(), strict=True):
                if len(best) < n_best and total > -np.inf:
                    best.append(Hypothesis(ids, total / divisor, finished=False))
        # A total only falls as it grows, so the longest end gives the best score that is left.
        longest = limit[active].clip(max=length + (free_tokens or max(limits)))
        hope = totals[:, 0] / longest ** float(length_penalty)
        kept = np.flatnonzero((limit[active] > length) & (hope > to_beat[active]))
        if not len(kept):
            break
        state = network.reorder(state, as_indices(kept, device), as_indices(parents[kept], device))
        active, tokens, totals = active[kept], tokens[kept], totals[kept]
    return found


def _on_host(totals: Tensor, places: Tensor) -> tuple[Array, Array]:
    """In one copy, since each is a wait."""
    parts = [each.flatten().view(torch.uint8) for each in (places, totals)]
    of_places, of_totals = torch.cat(parts).cpu().split([len(each) for each in parts])
    totals, places = (
        of_totals.view(totals.dtype).view_as(totals),
        of_places.view(places.dtype).view_as(places),
    )
    return totals.numpy(), places.numpy()
