"""A scored set, with what there is to say about it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from heedful.pipeline.model import Model
from heedful.preprocessing.reporting.blocks import Section

Scores = dict[str, Any]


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

    def trivial(self) -> Trivial | None:
        return None

    def warnings(self) -> Iterator[str]:
        """Of what the scores may hide. It must be quick, since every evaluation asks."""
        yield from ()

    def notes(self) -> Iterator[str]:
        """On how to read the scores."""
        yield from ()

    def rivals(self) -> dict[str, Scores]:
        """The scores of other systems on the same records, by name."""
        return {}

    def sections(self) -> Iterator[Section]:
        yield from ()
