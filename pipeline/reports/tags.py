"""Wrong tags and entities, marked in their sentences."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from heedful.pipeline.inference.scoring.label_scores import spans_of
from heedful.pipeline.reports.attention import EXAMPLES, encoder_attention
from heedful.pipeline.reports.classes import class_table, confusions, never_predicted, where
from heedful.pipeline.reports.evaluation import Evaluation, Trivial
from heedful.preprocessing.cleaning.labels import Entity, entities
from heedful.preprocessing.reporting.blocks import (
    Example,
    ExampleList,
    Mark,
    Marked,
    Piece,
    Section,
    short,
    spread,
)
from heedful.preprocessing.tokenization.training import CJK_CHARACTER

_WORDS_SHOWN = 80


@dataclass(frozen=True, kw_only=True)
class TagEvaluation(Evaluation):
    """A result is a sentence's true tags and its predicted ones."""

    @property
    def by_entity(self) -> bool:
        return "f1" in self.scores

    def trivial(self) -> Trivial:
        counts = Counter(chain.from_iterable(tags for tags, _ in self.results))
        if not self.by_entity:
            ((tag, count),) = counts.most_common(1)
            scores = {"accuracy": 100 * count / counts.total()}
            return Trivial(f"tags every word {short(tag)!r}", scores, "accuracy")
        outside = sum(count for tag, count in counts.items() if not entities([tag]))
        scores = dict.fromkeys(("precision", "recall", "f1", "macro_f1"), 0.0)
        return Trivial(
            "finds no entity", scores | {"accuracy": 100 * outside / counts.total()}, "f1"
        )

    def warnings(self) -> Iterator[str]:
        tags = set(chain.from_iterable(given for _, given in self.results))
        found = {span.type for tag in tags for span in self._spans([tag])}
        given = np.array([name in found for name in self.scores["per_class"]])
        kind = "entity type" if self.by_entity else "tag"
        return never_predicted(self.scores, given, kind, f"{kind}s")

    def notes(self) -> Iterator[str]:
        if self.by_entity:
            yield "Accuracy counts words, also those in no entity. The other scores count entities."

    def sections(self) -> Iterator[Section]:
        if self.by_entity:
            yield Section("Entity types", [class_table(self.scores, "Type")])
        else:
            numbers = {name: number for number, name in enumerate(self.scores["per_class"])}
            sides = (
                np.array([numbers[tag] for each in self.results for tag in each[side]])
                for side in (0, 1)
            )
            matrix = confusions(list(map(short, numbers)), *sides)
            yield Section("Tags", [class_table(self.scores, "Tag"), matrix])
        # In another scheme, other tags may mark the same entities.
        rows = [
            row
            for row, (wanted, given) in enumerate(self.results)
            if wanted != given and self._spans(wanted) != self._spans(given)
        ]
        examples = map(self._mistake, rows)
        what = "sentences with a mistake"
        yield Section(
            "Mistakes", [ExampleList.of(examples, len(rows), what, "the first", share=0.7)]
        )
        chosen = (self.records[row] for row in spread(len(self.records), EXAMPLES))
        yield encoder_attention(self.model, [[" ".join(record.words)] for record in chosen])

    def _spans(self, tags: list[str]) -> list[Entity]:
        return spans_of(tags, by_entity=self.by_entity)

    def _mistake(self, row: int) -> Example:
        record, (wanted, given) = self.records[row], map(self._spans, self.results[row])
        wrong = set(wanted) ^ set(given)
        first = min(span.first for span in wrong) - _WORDS_SHOWN // 4
        first = max(0, min(first, len(record.words) - _WORDS_SHOWN))
        shown = range(first, min(len(record.words), first + _WORDS_SHOWN))
        if not self.by_entity:
            wanted, given = ([span for span in side if span in wrong] for side in (wanted, given))
        fields = {
            "Labelled": _marked(record.words, shown, wanted, wrong, "missed"),
            "Predicted": _marked(record.words, shown, given, wrong, "wrong"),
        }
        kinds = {f"{short(s.type)}: {'missed' if s in wanted else 'wrong'}" for s in wrong}
        figures: dict[str, float] = {"mistakes": len({span[1:] for span in wrong})}
        return Example(where(record, row), fields, figures, sorted(kinds))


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
    for span in spans:
        first, past = max(span.first, shown.start), min(span.last + 1, shown.stop)
        if first < past:
            inside = Piece(text(first, past).lstrip(), mark if span in wrong else "right")
            pieces += [
                Piece(text(done, first) + gap(first)),
                inside._replace(note=short(span.type)),
            ]
            done = past
    rest = " …" if shown.stop < len(words) else ""
    return [*pieces, Piece(text(done, shown.stop) + rest)]
