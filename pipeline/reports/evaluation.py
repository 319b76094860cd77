"""A scored set, with what there is to say about it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from heedful.pipeline.model import Model
from heedful.preprocessing.reporting.blocks import Example, ExampleList, Section
from heedful.preprocessing.utils.arrays import Array
from heedful.preprocessing.utils.text import printable, short

Scores = dict[str, Any]

SEEN = "seen in training"  # a kind of example
_NO_SCORES = ("threshold", "p_value", "baseline_")


class Trivial(NamedTuple):
    """What it takes no learning to get."""

    does: str  # follows "a trivial model that"
    scores: Scores
    judged_by: str  # the score in which a model must be better


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """As it stands, it gives a page of scores and curves. A task's subclass adds its mistakes."""

    name: str  # of what was scored
    scores: Scores
    results: Sequence[Any]  # of the task's `eval_step`, one for each record
    records: Sequence[Any] = ()
    model: Model | None = None  # there is none for another system's output
    metrics: Callable[[Any], Scores] | None = None  # the task's, from results
    # Means, which `scores_of` leaves out. NaN is for a record that has no part in one.
    by_record: Mapping[str, Array] = field(default_factory=dict)
    rival: "Evaluation | None" = None  # that of `baseline=`
    seen: Array | None = None  # of each record, whether the model was trained on it

    @property
    def main_score(self) -> str:
        """The one in which a baseline is compared."""
        return "f1" if "f1" in self.scores else next(iter(figures(self.scores)))

    def scores_of(self, rows: Array) -> Scores:
        """Of those records, which may repeat. The bootstrap asks often, so arrays are better."""
        assert self.metrics is not None
        return self.metrics([self.results[row] for row in rows.tolist()])

    def pairs_with(self, other: "Evaluation") -> bool:
        return len(self.results) == len(other.results)

    def differing(self, other: "Evaluation", rows: Array) -> int:
        """On how many of those records the two may be scored differently."""
        return len(rows)

    def trivial(self) -> Trivial | None:
        return None

    def warnings(self) -> Iterator[str]:
        """Of what the scores may hide. It must be quick, since every evaluation asks."""
        yield from ()

    def notes(self) -> Iterator[str]:
        """On how to read the scores."""
        yield from ()

    def sections(self) -> Iterator[Section]:
        yield from ()

    def listed(
        self,
        kinds: Mapping[int, list[str]],
        example: Callable[[int], Example],
        order: str,
        what: str = "mistakes",
        *,
        title: str = "Mistakes",
        share: float = 0.5,
    ) -> Section:
        """`kinds` has the rows to list, in the order that is described."""
        kinds = {row: each + self.if_seen(row) for row, each in kinds.items()}
        return Section(title, [ExampleList.by_kind(kinds, example, what, order, share)])

    def if_seen(self, row: int) -> list[str]:
        return [SEEN] if self.seen is not None and self.seen[row] else []


def any_mistake(name: str) -> str:
    """The kind of example that a class leads to."""
    return f"{name}: any mistake"


def quoted(name: str) -> str:
    return f"'{printable(short(name))}'"


def means(by_record: Mapping[str, Array], rows: Array | slice = slice(None)) -> Scores:
    counted = {name: each[rows][~np.isnan(each[rows])] for name, each in by_record.items()}
    return {name: float(each.mean()) if len(each) else np.nan for name, each in counted.items()}


def figures(scores: Scores) -> dict[str, float]:
    """Those that measure the model, without the names, counts and settings among them."""
    return {
        key: value
        for key, value in scores.items()
        if isinstance(value, float) and not key.startswith(_NO_SCORES)
    }
