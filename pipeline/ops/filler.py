"""Filler sequences, whose results nothing reads, to give a batch a shape that is fast."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.ops.packed import Ints, Packed, as_indices, positions_in

IGNORED = -100  # the label of a filler's row, as torch's losses know it
CPU_MULTIPLE, STATIC_MULTIPLE = 32, 8
MARGIN = 2  # standard deviations past the largest size of a sample
WIDEST_MARGIN = 256  # and a sixteenth of that size; sizes that grow through a run deviate far
CHEAP_TOKENS = 4_096  # more filler than this can take longer than the launches that it saves

# What a batch has a number of. The tokens of each side are counted under that side's name.
SEQUENCES, MARKED, LONGEST = "sequences", "marked", "longest"


class DoesNotFit(Exception):
    """The batch is larger than the static shape, or far smaller, so it has to run eagerly."""


class Filler:
    """Adds nothing."""

    static: ClassVar[bool] = False  # whether outputs have rows for the filler, and so need labels

    def added(self, batch: Packed, side: str = "tokens") -> Packed:
        return batch

    def rows(self, marked: Ints, filled: Packed, real: Packed) -> Ints:
        """The marked rows of the real batch, and then any of the filler."""
        return marked

    def labels(self, labels: Tensor, counted: str) -> Tensor:
        """With IGNORED for the filler. `counted` is SEQUENCES, MARKED or a side."""
        return labels

    def round_rows(self, count: int) -> int:
        return count


NO_FILLER = Filler()


@dataclass(frozen=True)
class RoundingFiller(Filler):
    """In bf16 a CPU compiles a kernel for each new shape, which is slower than a small matmul."""

    multiple: int = CPU_MULTIPLE

    def added(self, batch: Packed, side: str = "tokens") -> Packed:
        return _extended(batch, np.array([self.multiple - len(batch.tokens) % self.multiple]))

    def round_rows(self, count: int) -> int:
        return _round_up(count, self.multiple)


def filler_for(device: torch.device, *, mixed: bool) -> Filler:
    return RoundingFiller() if mixed and device.type == "cpu" else NO_FILLER


@dataclass(frozen=True)
class StaticFiller(Filler):
    """Gives every batch one shape, for a compiled step or a CUDA graph."""

    sizes: dict[str, int]
    static = True

    def added(self, batch: Packed, side: str = "tokens") -> Packed:
        sequences = self.sizes[SEQUENCES] - len(batch.lengths)
        tokens, longest = self.sizes[side] - len(batch.tokens), self.sizes[LONGEST]
        if not 0 < sequences <= tokens <= sequences * longest or batch.bounds.max_length > longest:
            raise DoesNotFit
        if tokens > max(CHEAP_TOKENS, len(batch.tokens) // 4):
            raise DoesNotFit
        filled = _extended(batch, (tokens + np.arange(sequences)) // sequences)
        filled.bounds = filled.bounds._replace(max_length=longest, static=True)
        return filled

    def rows(self, marked: Ints, filled: Packed, real: Packed) -> Ints:
        spare = np.arange(len(real.tokens), len(filled.tokens))
        if (missing := self.sizes[MARKED] - len(marked)) < 0:
            raise DoesNotFit
        return np.append(marked, spare[np.arange(missing) * len(spare) // max(1, missing)])

    def labels(self, labels: Tensor, counted: str) -> Tensor:
        after = [0, 0] * (labels.ndim - 1) + [0, self.sizes[counted] - len(labels)]
        return nn.functional.pad(labels, after, value=IGNORED)


@dataclass
class MeasuringFiller(Filler):
    """Adds nothing, and finds a static shape from the batches that are made with it."""

    seen: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))

    def added(self, batch: Packed, side: str = "tokens") -> Packed:
        self.seen[side].append(len(batch.tokens))
        self.seen[SEQUENCES].append(len(batch.lengths))
        self.seen[LONGEST].append(batch.bounds.max_length)
        return batch

    def rows(self, marked: Ints, filled: Packed, real: Packed) -> Ints:
        self.seen[MARKED].append(len(marked))
        return marked

    def static_filler(self, max_length: int) -> StaticFiller:
        """For the batches seen, and nearly all others like them."""
        most, fewest = {}, {}
        for name, counts in self.seen.items():
            margin = min(math.ceil(MARGIN * np.std(counts)), max(counts) // 16 + WIDEST_MARGIN)
            most[name], fewest[name] = max(counts) + margin, max(1, min(counts) - margin)
        longest = min(most[LONGEST], max_length)
        sides = most.keys() - {SEQUENCES, MARKED, LONGEST}
        # Each filler sequence has from one token to `longest`, in any batch within these bounds.
        spread = most[SEQUENCES] - fewest[SEQUENCES]
        slack = max(most[side] - fewest[side] for side in sides) + spread + STATIC_MULTIPLE
        spare = math.ceil(slack / max(1, longest - 1))
        # They also hold the missing marked rows, one up to twice as many as another.
        missing = most.get(MARKED, 0) - fewest.get(MARKED, 0)
        spare = max(spare, math.ceil(2 * missing / longest))
        sizes = {name: most[name] + (spread + spare) * (name in sides) for name in most}
        sizes = {name: _round_up(size, STATIC_MULTIPLE) for name, size in sizes.items()}
        return StaticFiller(sizes | {SEQUENCES: most[SEQUENCES] + spare, LONGEST: longest})


def _extended(batch: Packed, lengths: Ints) -> Packed:
    positions = as_indices(positions_in(lengths))
    return Packed(
        torch.cat([batch.tokens, torch.zeros_like(positions)]),
        torch.cat([batch.positions, positions]),
        np.append(batch.lengths, lengths),
    )


def _round_up(count: int, multiple: int) -> int:
    return count + -count % multiple
