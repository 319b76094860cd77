"""Wrong tags and entities, marked in their sentences."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain

import numpy as np

from heedful.pipeline.inference.scoring.label_scores import ClassCounts
from heedful.pipeline.reports.attention import EXAMPLES, encoder_attention
from heedful.pipeline.reports.classes import class_table, confusions, never_predicted, where
from heedful.pipeline.reports.evaluation import Evaluation, Scores, Trivial, any_mistake, quoted
from heedful.preprocessing.cleaning.labels import Entity, entities
from heedful.preprocessing.reporting.blocks import (
    MOST_ROWS,
    Example,
    Link,
    Mark,
    Marked,
    Piece,
    Section,
    Table,
    distinct,
    spread,
)
from heedful.preprocessing.tokenization.training import CJK_CHARACTER
from heedful.preprocessing.utils.arrays import Array
from heedful.preprocessing.utils.text import short

_WORDS_SHOWN = 80
_ERRORS = "missed", "wrong bounds", "wrong type", "made up"


@dataclass(frozen=True, kw_only=True)
class TagEvaluation(Evaluation):
    """A result is a `TagResult`."""

    @property
    def by_entity(self) -> bool:
        return "f1" in self.scores

    @cached_property
    def _counts(self) -> tuple[ClassCounts, Array]:
        """Of the entities, and each sentence's (N, 2) right tags and words."""
        numbers = {name: number for number, name in enumerate(self.scores["per_class"])}
        sides = []
        for side in zip(*(each.sides for each in self.results), strict=True):
            pairs = [(row, numbers[x.type]) for row, each in enumerate(side) for x in each]
            sides.append(list(np.array(pairs, np.int64).reshape(-1, 2).T))
        words = np.array([(each.right_tags, len(each.wanted)) for each in self.results])
        return ClassCounts(len(numbers), len(self.results), *sides), words

    def scores_of(self, rows: Array) -> Scores:
        counts, words = self._counts
        right, total = words[rows].sum(0).tolist()
        scores = counts.scores(rows) | {"accuracy": 100 * right / max(1, total)}
        return {name: score for name, score in scores.items() if name in self.scores}

    def trivial(self) -> Trivial:
        counts = Counter(chain.from_iterable(each.wanted for each in self.results))
        if not self.by_entity:
            ((tag, count),) = counts.most_common(1)
            scores = {"accuracy": 100 * count / counts.total()}
            return Trivial(f"tags every word {quoted(tag)}", scores, "accuracy")
        outside = sum(count for tag, count in counts.items() if not entities([tag]))
        scores = dict.fromkeys(("precision", "recall", "f1", "macro_f1"), 0.0)
        return Trivial(
            "finds no entity", scores | {"accuracy": 100 * outside / counts.total()}, "f1"
        )

    def warnings(self) -> Iterator[str]:
        found = {span.type for each in self.results for span in each.found}
        given = np.array([name in found for name in self.scores["per_class"]])
        kind = "entity type" if self.by_entity else "tag"
        return never_predicted(self.scores, given, kind, f"{kind}s")

    def notes(self) -> Iterator[str]:
        if self.by_entity:
            yield "Accuracy counts words, also those in no entity. The other scores count entities."

    def sections(self) -> Iterator[Section]:
        yield from self._of_entities() if self.by_entity else self._of_tags()
        chosen = spread(len(self.records), EXAMPLES).tolist()
        texts = {where(self.records[n], n): [" ".join(self.records[n].words)] for n in chosen}
        yield encoder_attention(self.model, texts)

    @cached_property
    def _names(self) -> dict[str, str]:
        return dict(zip(self.scores["per_class"], distinct(self.scores["per_class"]), strict=True))

    def _of_entities(self) -> Iterator[Section]:
        counts, kinds = Counter[str](), {}
        for row, each in enumerate(self.results):
            true, found = set(each.true), set(each.found)  # another scheme has other tags for them
            if errors := list(_errors(true - found, found - true)):
                own = [f"{self._names[span.type]}: {error}" for span, error in errors]
                counts.update(own := own + [error for _, error in errors])
                types = {any_mistake(self._names[span.type]) for span in true ^ found}
                kinds[row] = [*set(own), *types]
        starts = {"All": ""} | {name: f"{name}: " for name in self._names.values()}
        cells = [
            [name, *(Link(counts[start + error], start + error) for error in _ERRORS)]
            for name, start in list(starts.items())[:MOST_ROWS]
        ]
        caption = (
            "Labelled entities that were missed whole, found with other bounds, or found exactly "
            "with another type, and predicted ones that touch none. A number lists its sentences."
        )
        table = Table(["Type", *map(str.capitalize, _ERRORS)], cells, caption)
        yield Section("Entity types", [class_table(self.scores, "Type"), table])
        yield self.listed(kinds, self._mistake, "", "sentences with a mistake", share=0.6)

    def _of_tags(self) -> Iterator[Section]:
        names, numbers = self._names, {name: n for n, name in enumerate(self._names)}
        sides = (
            np.array([numbers[tag] for each in self.results for tag in each[side]])
            for side in (0, 1)
        )
        matrix = confusions(list(names.values()), *sides)
        yield Section("Tags", [class_table(self.scores, "Tag"), matrix])
        cell = cache(matrix.kind)
        wrong: dict[int, list[str]] = {}
        right: dict[int, list[str]] = {}
        for row, each in enumerate(self.results):
            for a, b in {(names[a], names[b]) for a, b in zip(*each[:2], strict=True)}:
                kinds = [cell(a, b)] if a == b else [cell(a, b), any_mistake(a), any_mistake(b)]
                own = (right if a == b else wrong).setdefault(row, [])
                own += [kind for kind in kinds if kind not in own]
        words = "The matrix counts their words."
        yield self.listed(wrong, self._mistake, words, "sentences with a mistake")
        what = "sentences with a right tag"
        yield self.listed(right, self._right, words, what, title="Right", share=0.2)

    def _mistake(self, row: int) -> Example:
        *_, wanted, given, words = self.results[row]
        wrong = set(wanted) ^ set(given)
        first = min(span.first for span in wrong) - _WORDS_SHOWN // 4
        first = max(0, min(first, len(words) - _WORDS_SHOWN))
        shown = range(first, min(len(words), first + _WORDS_SHOWN))
        if not self.by_entity:
            wanted, given = ([span for span in side if span in wrong] for side in (wanted, given))
        fields = {
            "Labelled": _marked(words, shown, wanted, wrong, "missed"),
            "Predicted": _marked(words, shown, given, wrong, "wrong"),
        }
        figures: dict[str, float] = {"mistakes": len({span[1:] for span in wrong})}
        return Example(where(self.records[row], row), fields, figures)

    def _right(self, row: int) -> Example:
        *_, wanted, given, words = self.results[row]
        shown, wrong = range(min(len(words), _WORDS_SHOWN)), set(given) - set(wanted)
        fields = {"Predicted": _marked(words, shown, given, wrong, "wrong")}
        return Example(where(self.records[row], row), fields, {})


def _errors(lost: set[Entity], added: set[Entity]) -> Iterator[tuple[Entity, str]]:
    """Of a sentence's true entities that were not predicted, and predicted ones that are false."""

    def touching(span: Entity, others: set[Entity]) -> list[Entity]:
        return [each for each in others if each.first <= span.last and span.first <= each.last]

    for span in lost:
        bounds = [each[1:] for each in touching(span, added)]
        yield span, "wrong type" if span[1:] in bounds else "wrong bounds" if bounds else "missed"
    yield from ((span, "made up") for span in added if not touching(span, lost))


def _marked(
    words: list[str],
    shown: range,
    spans: list[Entity],
    wrong: set[Entity],
    mark: Mark,
) -> Marked:
    def gap(at: int) -> str:
        """What stands before a word."""
        pair = words[at - 1][-1:] + words[at][:1] if shown.start < at < shown.stop else None
        return "" if pair is None or len(CJK_CHARACTER.findall(pair)) == 2 else " "

    def text(first: int, past: int) -> str:
        return "".join(gap(at) + short(words[at]) for at in range(first, past))

    pieces, done = [Piece("… " if shown.start else "")], shown.start
    for span in sorted(spans, key=lambda span: (span.first, -span.last)):
        first, past = max(span.first, shown.start), min(span.last + 1, shown.stop)
        if first < past:
            inside = Piece(text(first, past).lstrip(), mark if span in wrong else "right")
            pieces += [
                Piece(text(done, first) + gap(first) if done <= first else " ∋ "),  # a nested one
                inside._replace(note=short(span.type)),
            ]
            done = max(done, past)
    rest = " …" if shown.stop < len(words) else ""
    return [*pieces, Piece(text(done, shown.stop) + rest)]
