"""The device's part of a step of beam search: from the live hypotheses to their best extensions."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from heedful.pipeline.networks.seq2seq import Seq2Seq
from heedful.pipeline.ops.flat_batch import FlatBatch
from heedful.pipeline.ops.graphs import Graphs
from heedful.pipeline.ops.packed import Packed, leaves_of
from heedful.pipeline.ops.top_k import top_k
from heedful.preprocessing.utils.arrays import Array


class Live(NamedTuple):
    """NumPy arrays on the host, and tensors on the device."""

    sentences: Any  # (B,) which of the last step's go on
    parents: Any  # (B, K) which of its hypotheses each extends
    words: Any  # (B, K) and by what
    totals: Any  # (B, K) log probabilities
    banned: Any  # tokens

    def flat(self, *, static: bool) -> FlatBatch:
        return FlatBatch.of(Live(*map(torch.from_numpy, self)), static=static)


class Candidates(NamedTuple):
    """(B, 2 K) each, the best first."""

    totals: Array
    parents: Array
    words: Array


class EagerSteps:
    """The batch shrinks as sentences end."""

    first_width = 1  # hypotheses of a sentence at the first step

    def __init__(
        self, network: Seq2Seq[Any], source: Packed, beam: int, limit: int, absent: int | None
    ) -> None:
        self.network, self.beam, self.absent = network, beam, absent
        self.device = source.tokens.device
        self.state = network.begin_search(source, beam, limit)

    def __call__(self, live: Live) -> Candidates:
        on_device = live.flat(static=False).to(self.device).unpacked()
        best, self.state = _extend(self.network, self.state, on_device, self.beam, self.absent)
        return _on_host(best)


class RecordedSteps:
    """One CUDA graph for all steps. So all sentences stay to the end, each with a whole beam."""

    def __init__(
        self, network: Seq2Seq[Any], source: Packed, beam: int, limit: int, absent: int | None
    ) -> None:
        count, device = len(source.lengths), source.tokens.device
        self.first_width, self.active = beam, np.arange(count)
        self.graphs = Graphs(_stream_for_searches(device))
        state = network.reorder(
            network.begin_search(source, beam, limit, static=True),
            torch.arange(count, device=device),
            source.tokens.new_zeros(count, beam),
        )
        self.best = results = torch.empty(3, count, 2 * beam, device=device)

        def in_place(live: Live) -> None:  # no method, so that no cycle keeps the graph alive
            best, new_state = _extend(network, state, live, beam, absent)
            results.copy_(best)
            for old, new in zip(leaves_of(state), leaves_of(new_state), strict=True):
                if isinstance(old, Tensor) and new is not old:
                    old.copy_(new)

        self.in_place = in_place

    def __call__(self, live: Live) -> Candidates:
        self.active, count = self.active[live.sentences], self.best.size(1)

        def for_all(rows: Array) -> Array:
            filled = np.zeros((count, rows.shape[1]), rows.dtype)
            filled[self.active] = rows
            return filled

        parents, words, totals = map(for_all, live[1:4])
        whole = Live(np.arange(count), parents, words, totals, live.banned)
        self.graphs.run(self.in_place, whole.flat(static=True))
        return Candidates(*(each[self.active] for each in _on_host(self.best)))


@cache
def _stream_for_searches(device: torch.device) -> torch.cuda.Stream:
    """torch deals the streams of each priority in a circle, so this one is never training's."""
    return torch.cuda.Stream(device, priority=-1)


def _extend(
    network: Seq2Seq[Any], state: Any, live: Live, beam: int, absent: int | None
) -> tuple[Tensor, Any]:
    """The candidates as one tensor, since each copy to the host is a wait. fp32 holds any id."""
    logits, state = network.step(live.words, network.reorder(state, live.sentences, live.parents))
    if absent is not None:
        logits[..., absent].fill_(-torch.inf)
    log_probs = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
    log_probs.index_fill_(2, live.banned, -torch.inf)
    # Of 2K candidates at most K end here, which leaves K to go on with.
    totals, places = top_k(live.totals, log_probs, 2 * beam)
    parts = totals, places // log_probs.size(2), places % log_probs.size(2)
    return torch.stack([each.to(totals.dtype) for each in parts]), state


def _on_host(best: Tensor) -> Candidates:
    totals, parents, words = best.cpu().numpy()
    return Candidates(totals, parents.astype(np.int64), words.astype(np.int64))
