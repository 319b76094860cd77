"""Batched beam search, for any network with the `Seq2Seq` protocol."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from heedful.pipeline.inference.search.beam_steps import EagerSteps, Live, RecordedSteps
from heedful.pipeline.networks.seq2seq import Seq2Seq
from heedful.pipeline.ops.packed import Packed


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
    absent: int | None = None,
    beam: int,
    n_best: int = 1,
    length_penalty: float = 1.0,
    free_tokens: int | None = None,
    recorded: bool = False,
) -> list[list[Hypothesis]]:
    """For each sentence its best hypotheses, of at most `limits` tokens with <end>.

    A hypothesis has at least one token before <end>. Finished ones rank above those that the limit
    cut off. A sentence leaves the batch when no live hypothesis could enter its list even with
    `free_tokens` more of probability 1. With None, they may reach to the limit, and none is missed.
    The hypotheses live on the host, which waits for the device once in a step. With `recorded`
    that step is a CUDA graph. A `banned` token keeps its probability; the `absent` one has none.
    """
    steps = (RecordedSteps if recorded else EagerSteps)(network, source, beam, max(limits), absent)
    found: list[list[Hypothesis]] = [[] for _ in limits]
    active, limit = np.arange(len(limits)), np.array(limits)
    to_beat = np.full(len(limits), -np.inf)  # the last score of each full list
    kept, parents = active, np.zeros((len(active), steps.first_width), np.int64)
    tokens = np.full((*parents.shape, 1), start)  # (B, K, length so far)
    totals = np.full(parents.shape, -np.inf, np.float32)  # (B, K) log probabilities
    totals[:, 0] = 0
    for length in range(1, max(limits) + 1):
        never = np.array([*banned, end if length == 1 else banned[0]])  # always as many
        totals, parents, words = steps(Live(kept, parents, tokens[:, :, -1], totals, never))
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
        active, tokens, totals, parents = active[kept], tokens[kept], totals[kept], parents[kept]
    return found
