"""Batched beam search, for any network with the `Seq2Seq` protocol."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from heedful.pipeline.networks.seq2seq import Seq2Seq
from heedful.pipeline.ops.packed import Packed

BLOCK = 64  # of the vocabulary, in `_top`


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
) -> list[list[Hypothesis]]:
    """For each sentence its best hypotheses, of at most `limits` tokens with <end>.

    A hypothesis has at least one token before <end>. Finished ones rank above those that the limit
    cut off. A sentence leaves the batch when no live hypothesis can enter its list any more.
    """
    device = source.tokens.device
    found: list[list[Hypothesis]] = [[] for _ in limits]
    active = list(range(len(limits)))
    state = network.encode(source)
    tokens = torch.full((len(active), 1, 1), start, device=device)  # (B, K, length so far)
    totals = torch.zeros(len(active), 1, device=device)  # (B, K) log probabilities
    for length in range(1, max(limits) + 1):
        logits, state = network.step(tokens[:, :, -1], state)
        log_probs = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
        log_probs[:, :, [*banned, end] if length == 1 else list(banned)] = -torch.inf
        # Of 2K candidates at most K end here, which leaves K to go on with.
        totals, parents, words = _top(totals, log_probs, 2 * beam)
        ends, divisor = words == end, length**length_penalty

        rows, ranks = (ends & totals.isfinite())[:, :beam].nonzero().unbind(1)
        ended = tokens[rows, parents[rows, ranks], 1:].tolist()
        for row, ids, total in zip(rows.tolist(), ended, totals[rows, ranks].tolist(), strict=True):
            best = [*found[active[row]], Hypothesis(ids, total / divisor, finished=True)]
            found[active[row]] = sorted(best, key=lambda each: -each.score)[:n_best]

        totals, ranks = totals.masked_fill(ends, -torch.inf).topk(min(beam, totals.size(1)))
        parents, words = parents.gather(1, ranks), words.gather(1, ranks)
        tokens = torch.cat([tokens.take_along_dim(parents[:, :, None], 1), words[:, :, None]], 2)

        staying = []
        for row, (sentence, live) in enumerate(zip(active, totals.tolist(), strict=True)):
            best, limit = found[sentence], limits[sentence]
            # A total only falls as it grows, so the limit gives the best score that is left.
            hope = live[0] / limit**length_penalty
            if length == limit:
                for ids, total in zip(tokens[row, :, 1:].tolist(), live, strict=True):
                    if len(best) < n_best and total > -torch.inf:
                        best.append(Hypothesis(ids, total / divisor, finished=False))
            elif len(best) < n_best or hope > best[-1].score:
                staying.append(row)
        if not staying:
            break
        active = [active[row] for row in staying]
        kept = torch.tensor(staying, device=device)
        state = network.reorder(state, kept, parents[kept])
        tokens, totals = tokens[kept], totals[kept]
    return found


def _top(totals: Tensor, log_probs: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The best (B, count) ways to go on from (B, K) totals: their totals, hypotheses and words."""
    size, flat = log_probs.size(2), log_probs.flatten(1)
    if count > size // BLOCK:
        best, places = (log_probs + totals[:, :, None]).flatten(1).topk(min(count, flat.size(1)))
        return best, places // size, places % size
    # topk is slow and amax is fast, and the best candidates lie in the blocks with the best maxima.
    steps, blocks = partial(torch.arange, device=flat.device), size // BLOCK
    maxima = log_probs[:, :, : blocks * BLOCK].unflatten(2, (blocks, BLOCK)).amax(3)
    chosen = (maxima + totals[:, :, None]).flatten(1).topk(count).indices
    within = (chosen // blocks * size + chosen % blocks * BLOCK)[:, :, None] + steps(BLOCK)
    rest = steps(totals.size(1))[:, None] * size + steps(blocks * BLOCK, size)
    places = torch.cat([within.flatten(1), rest.flatten().expand(len(flat), -1)], 1)
    best, ranks = (flat.gather(1, places) + totals.gather(1, places // size)).topk(count)
    places = places.gather(1, ranks)
    return best, places // size, places % size
