"""The mistakes in classes, in several labels, and in real values."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from heedful.pipeline.inference.scoring.label_scores import (
    ClassCounts,
    class_scores,
    correlations,
    multilabel_scores,
    suited_score,
)
from heedful.pipeline.reports.attention import EXAMPLES, encoder_attention
from heedful.pipeline.reports.evaluation import Evaluation, Scores, Trivial, any_mistake, quoted
from heedful.preprocessing.cleaning.labels import is_imbalanced
from heedful.preprocessing.readers.files import place
from heedful.preprocessing.reporting.blocks import (
    MOST_ROWS,
    OTHERS,
    Example,
    Link,
    Marked,
    Matrix,
    Piece,
    Section,
    Table,
    distinct,
    plain,
    spread,
)
from heedful.preprocessing.reporting.charts import MOST_DOTS, Chart, Charts, Series
from heedful.preprocessing.utils.arrays import Array
from heedful.preprocessing.utils.text import printable, some_of

MATRIX_CLASSES = 30
_LABELS_OF_A_TEXT = 50
_NAMED = 20  # of the classes that are never predicted
_CONFIDENCE_GROUPS, _FEWEST_IN_A_GROUP = 10, 30
_MOST_CONFIDENT = "The most confident come first."


class Classified(NamedTuple):
    label: float  # the number of a class, or a value
    predicted: float
    loss: float
    probability: float  # of the predicted class
    logits: Array | None = None  # (C,) of the network, in training alone


class LabelProbabilities(NamedTuple):
    labels: Array  # (L,) bool
    probabilities: Array  # (L,)
    loss: float


@dataclass(frozen=True, kw_only=True)
class TextEvaluation(Evaluation):
    """Its records have `texts`, `file` and `line`."""

    @cached_property
    def columns(self) -> list[Array]:
        """The fields of the results."""
        return [
            np.array([result[n] for result in self.results]) for n in range(len(self.results[0]))
        ]

    def example(self, row: int, fields: dict[str, Marked], figures: dict[str, float]) -> Example:
        record = self.records[row]
        texts = dict(zip(("Text", "Second text"), map(plain, record.texts), strict=False))
        return Example(where(record, row), texts | fields, figures)

    def attention(self, first: Array) -> Section:
        rows = [*first[:1].tolist(), *spread(len(self.records), EXAMPLES).tolist()]
        texts = {where(self.records[row], row): self.records[row].texts for row in rows}
        return encoder_attention(self.model, texts)


@dataclass(frozen=True, kw_only=True)
class ClassEvaluation(TextEvaluation):
    @property
    def main_score(self) -> str:
        return suited_score(np.bincount(self.columns[0]))

    def scores_of(self, rows: Array) -> Scores:
        labels, predicted, losses = (column[rows] for column in self.columns[:3])
        return self._class_scores(labels, predicted) | {"loss": float(losses.mean())}

    def differing(self, other: Evaluation, rows: Array) -> int:
        assert isinstance(other, ClassEvaluation)
        ours, theirs = (np.array([*x.scores["per_class"]])[x.columns[1]] for x in (self, other))
        return int(np.sum(ours[rows] != theirs[rows]))

    def _class_scores(self, labels: Array, predicted: Array) -> Scores:
        names = self.scores["per_class"]
        positive = list(names).index(self.scores["positive"]) if len(names) == 2 else 0
        return class_scores(labels, predicted, len(names), positive)

    def trivial(self) -> Trivial:
        names, labels = list(self.scores["per_class"]), self.columns[0]
        counts = np.bincount(labels)
        always = np.full_like(labels, counts.argmax())
        scores = self._class_scores(labels, always)
        judged_by = "macro_f1" if is_imbalanced(counts.tolist()) else "accuracy"
        return Trivial(f"always says {quoted(names[always[0]])}", scores, judged_by)

    def warnings(self) -> Iterator[str]:
        return never_predicted(self.scores, np.bincount(self.columns[1]) > 0, "class", "classes")

    def notes(self) -> Iterator[str]:
        if positive := self.scores.get("positive"):
            yield f"F1 is that of the class {quoted(positive)} alone. Macro F1 counts both alike."

    def sections(self) -> Iterator[Section]:
        names = distinct(self.scores["per_class"])
        labels, predicted, _, probabilities = self.columns[:4]
        matrix = confusions(names, labels, predicted)
        yield Section("Classes", [class_table(self.scores, "Class"), matrix])

        @cache
        def kinds_of(label: int, given: int) -> list[str]:
            classes = [] if label == given else [any_mistake(names[n]) for n in (label, given)]
            return [matrix.kind(names[label], names[given]), *classes]

        def kinds(rows: Array) -> dict[int, list[str]]:
            return {row: kinds_of(*self.results[row][:2]) for row in rows.tolist()}

        def example(row: int) -> Example:
            wanted, given = names[labels[row]], names[predicted[row]]
            fields: dict[str, Marked] = {"Label": [Piece(wanted, "right")]}
            if wanted != given:
                fields = {"Label": [Piece(wanted, "missed")], "Predicted": [Piece(given, "wrong")]}
            return self.example(row, fields, {"confidence": 100 * probabilities[row]})

        order = np.argsort(-probabilities, kind="stable")
        is_right = (labels == predicted)[order]
        yield self.listed(kinds(order[~is_right]), example, _MOST_CONFIDENT)
        right, unsure = kinds(order[is_right][::-1]), "The least confident come first."
        yield self.listed(right, example, unsure, "right answers", title="Right", share=0.2)
        yield Section("Calibration", [self._calibration(probabilities[order], is_right)])
        yield self.attention(order[~is_right])

    def _calibration(self, confidences: Array, is_right: Array) -> Charts:
        """Of records in the order of their confidence."""
        count = np.clip(len(is_right) // _FEWEST_IN_A_GROUP, 1, _CONFIDENCE_GROUPS)
        groups = np.array_split(100 * np.column_stack([confidences, is_right]), count)
        points = np.array([group.mean(0) for group in groups])
        gap = np.average(abs(points[:, 0] - points[:, 1]), weights=list(map(len, groups)))
        caption = (
            f"Its confidence is {100 * confidences.mean():.1f}% on average, and it is right in "
            f"{100 * is_right.mean():.1f}%. Among records of like confidence, the two are "
            f"{gap:.1f} points apart."
        )
        if self.model is not None and "calibration" in self.model.settings:
            caption += " The probabilities were fitted to the run's validation data."
        curve = Series.curve(f"groups of about {len(groups[0]):,} records", points.tolist())
        ideal = Series("calibrated", "guide", [(points.min(), points.min()), (100, 100)])
        return Charts([Chart.of("Right, in percent", "confidence", [curve, ideal])], caption)


@dataclass(frozen=True, kw_only=True)
class MultiLabelEvaluation(TextEvaluation):
    main_score = "macro_f1"

    @cached_property
    def predicted(self) -> Array:
        given: Array = self.columns[1] >= self.scores["threshold"]
        return given

    @cached_property
    def _counts(self) -> tuple[ClassCounts, Array]:
        """Also whether each text's labels are all right."""
        labels, given = self.columns[0], self.predicted
        sides = (each.nonzero() for each in (labels, given, labels & given))
        return ClassCounts(labels.shape[1], len(labels), *sides), (labels == given).all(1)

    def scores_of(self, rows: Array) -> Scores:
        counts, is_right = self._counts
        scores = counts.scores(rows, of_all_classes=True)
        return {
            "loss": float(self.columns[2][rows].mean()),
            "accuracy": 100 * float(is_right[rows].mean()),
            "micro_f1": scores["f1"],
            "macro_f1": scores["macro_f1"],
        }

    def trivial(self) -> Trivial:
        labels = self.columns[0]
        scores = multilabel_scores(labels, np.ones_like(labels), list(self.scores["per_class"]))
        return Trivial("gives every label to every text", scores, "macro_f1")

    def warnings(self) -> Iterator[str]:
        return never_predicted(self.scores, self.predicted.max(0), "label", "labels")

    def notes(self) -> Iterator[str]:
        yield f"A label is given from a probability of {self.scores['threshold']:g} on."
        yield "Accuracy is the share of texts whose labels are all right."

    def sections(self) -> Iterator[Section]:
        names, (labels, probabilities, _) = distinct(self.scores["per_class"]), self.columns
        yield Section("Labels", [class_table(self.scores, "Label")])
        wrong = labels != self.predicted
        confidence = (abs(labels - probabilities) * wrong).max(1)

        def kinds(row: int) -> Iterator[str]:
            for n in np.flatnonzero(wrong[row]).tolist():
                yield any_mistake(names[n])
                yield f"{names[n]}: {'missed' if labels[row, n] else 'wrong'}"

        def mistake(row: int) -> Example:
            fields: dict[str, Marked] = {}
            for field, has in ("Labels", labels[row]), ("Predicted", self.predicted[row]):
                pieces, numbers = [], np.flatnonzero(has).tolist()
                for n in numbers[:_LABELS_OF_A_TEXT]:
                    piece = Piece(names[n], "right", f"{probabilities[row, n]:.0%}")
                    if wrong[row, n]:
                        piece = piece._replace(mark="missed" if labels[row, n] else "wrong")
                    pieces += [piece, Piece(" ")]
                if (more := len(numbers) - _LABELS_OF_A_TEXT) > 0:
                    pieces.append(Piece(f"and {more:,} more"))
                fields[field] = pieces or plain("(none)")
            return self.example(row, fields, {"confidence": 100 * confidence[row]})

        rows = np.flatnonzero(wrong.any(1))
        order = rows[np.argsort(-confidence[rows], kind="stable")]
        of_rows = {row: list(kinds(row)) for row in order.tolist()}
        yield self.listed(of_rows, mistake, _MOST_CONFIDENT)
        yield self.attention(order)


@dataclass(frozen=True, kw_only=True)
class ValueEvaluation(TextEvaluation):
    def scores_of(self, rows: Array) -> Scores:
        labels, predicted, losses = (column[rows] for column in self.columns[:3])
        return correlations(labels, predicted) | {"loss": float(losses.mean())}

    def trivial(self) -> Trivial:
        labels = self.columns[0]
        scores = {"pearson": 0.0, "spearman": 0.0, "loss": float(labels.var())}
        return Trivial(f"always says the mean, {labels.mean():.4g}", scores, "loss")

    def notes(self) -> Iterator[str]:
        yield "The loss is the mean squared error."

    def sections(self) -> Iterator[Section]:
        labels, predicted = self.columns[:2]
        rows = spread(len(labels), MOST_DOTS)
        dots = list(zip(labels[rows].tolist(), predicted[rows].tolist(), strict=True))
        exact = Series(
            "exactly right", "guide", [(end, end) for end in (labels.min(), labels.max())]
        )
        chart = Chart.of("Predicted value", "label", [Series("a record", "dots", dots), exact])
        left_out = f"{len(rows):,} of {len(labels):,} records are drawn. The others are left out."
        yield Section("Values", [Charts([chart], left_out if len(rows) < len(labels) else "")])
        errors = predicted - labels

        def mistake(row: int) -> Example:
            fields = {"Label": plain(self.records[row].label)}
            fields["Predicted"] = plain(f"{predicted[row]:.4g}")
            return self.example(row, fields, {"error": abs(errors[row])})

        order = np.argsort(-abs(errors), kind="stable")[: np.count_nonzero(errors)]
        kinds = {row: ["too high" if errors[row] > 0 else "too low"] for row in order.tolist()}
        yield self.listed(kinds, mistake, "The largest come first.")
        yield self.attention(order)


def where(record: Any, row: int) -> str:
    """A record of a prepared folder has the number that `inspect` gives it."""
    return place(record.file, record.line) if record.file else f"Record {row:,}"


def never_predicted(scores: Scores, given: Array, one: str, many: str) -> Iterator[str]:
    """`given` says of each class whether it was predicted. One that does not occur need not be."""
    seen = set(np.flatnonzero(given).tolist())
    classes = enumerate(_named_classes(scores))
    missing = {name: each["support"] for n, (name, each) in classes if n not in seen}
    if names := [name for name, support in missing.items() if support]:
        subject = f"One {one} is" if len(names) == 1 else f"{len(names):,} {many} are"
        count = sum(missing.values())
        cases = "1 case" if count == 1 else f"{count:,} cases"
        yield f"{subject} never predicted: {printable(some_of(names, _NAMED))} ({cases})."


def class_table(scores: Scores, heading: str) -> Table:
    keys = "precision", "recall", "f1", "support"
    rows: list[list[Any]] = [
        [Link(name, any_mistake(name)) if each["f1"] < 100 else name, *map(each.get, keys)]
        for name, each in _named_classes(scores)
    ]
    caption = ""
    if len(rows) > MOST_ROWS:
        caption = f"The {MOST_ROWS} most frequent of {len(rows):,}. The others are left out."
        rows = sorted(rows, key=lambda row: -row[-1])[:MOST_ROWS]
    return Table([heading, "Precision", "Recall", "F1", "Support"], rows, caption)


def _named_classes(scores: Scores) -> Iterator[tuple[str, Scores]]:
    return zip(distinct(scores["per_class"]), scores["per_class"].values(), strict=True)


def confusions(names: list[str], labels: Array, predicted: Array) -> Matrix:
    wrong = labels != predicted
    involved = np.bincount(np.append(labels[wrong], predicted[wrong]), minlength=len(names))
    kept = np.sort(np.argsort(-involved, kind="stable")[:MATRIX_CLASSES])
    places = np.full(len(names), len(kept))  # the last row and column gather all others
    places[kept] = np.arange(len(kept))
    shown = [names[n] for n in kept]
    caption = "A row is a label, and a column what was predicted. A cell lists its examples."
    if len(kept) < len(names):
        shown.append(OTHERS)
        caption += f" Of {len(names):,} classes, the {len(kept)} with the most mistakes are named."
    counts = np.zeros((len(shown), len(shown)), np.int64)
    np.add.at(counts, (places[labels], places[predicted]), 1)
    return Matrix(shown, counts.tolist(), caption)
