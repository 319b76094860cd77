"""Scores of classes, values and tags, up to 100. One that is undefined counts as 0."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from heedful.preprocessing.cleaning.labels import Entity, entities
from heedful.preprocessing.utils.arrays import Array


class ClassCounts:
    """Where each class is wanted, is given, and is given rightly, to be counted on any records."""

    def __init__(self, classes: int, records: int, *sides: Sequence[Array]) -> None:
        """Each of the three sides has the numbers of its records, and of their classes."""
        self.classes, self.records, self.sides = classes, records, sides

    def scores(self, rows: Array, *, of_all_classes: bool = False) -> dict[str, float]:
        """Over all cases, and `macro_f1` over all classes or over those that occur."""
        times = np.bincount(rows, minlength=self.records)
        wanted, given, hits = (
            np.bincount(classes, times[records], self.classes) for records, classes in self.sides
        )
        f1 = _f1(wanted, given, hits)[(wanted + given > 0) | of_all_classes]
        macro_f1 = float(f1.mean()) if len(f1) else 0.0
        return _shares(wanted.sum(), given.sum(), hits.sum()) | {"macro_f1": macro_f1}


def class_scores(labels: Array, predicted: Array, classes: int, positive: int) -> dict[str, float]:
    """`f1` is that of `positive` among two classes, and else the mean over those that occur."""
    total = len(labels)
    wanted, given, hits = (
        np.bincount(each, minlength=classes).astype(np.float64)
        for each in (labels, predicted, labels[labels == predicted])
    )
    f1 = _f1(wanted, given, hits)
    spread = np.sqrt((total**2 - given @ given) * (total**2 - wanted @ wanted))
    macro_f1 = float(f1[wanted + given > 0].mean())
    return {
        "accuracy": _percent(hits.sum(), total),
        "f1": float(f1[positive]) if classes == 2 else macro_f1,
        "matthews": _percent(hits.sum() * total - wanted @ given, float(spread)),
        "macro_f1": macro_f1,
    }


def suited_score(counts: Array) -> str:
    """From 60:40 on, accuracy rewards a model for neglecting the smaller classes."""
    return "macro_f1" if counts.max() >= 1.5 * counts[counts > 0].min() else "accuracy"


def scores_by_class(labels: Array, predicted: Array, names: Sequence[str]) -> dict[str, Any]:
    """`macro_f1` is over the classes that occur or are predicted, as scikit-learn's is."""
    sides = labels, predicted, labels[labels == predicted]
    return _by_class(names, *(np.bincount(each, minlength=len(names)).tolist() for each in sides))


def multilabel_scores(labels: Array, predicted: Array, names: Sequence[str]) -> dict[str, Any]:
    """From (N, L) booleans. The macro average is over all labels, as scikit-learn's is."""
    wanted, given, hits = (each.sum(0).tolist() for each in (labels, predicted, labels & predicted))
    per_class = _by_class(names, wanted, given, hits)["per_class"]
    return {
        "accuracy": _percent((labels == predicted).all(1).sum(), len(labels)),
        "micro_f1": float(_f1(sum(wanted), sum(given), sum(hits))),
        "macro_f1": float(np.mean([each["f1"] for each in per_class.values()])),
        "per_class": per_class,
    }


def best_threshold(labels: Array, probabilities: Array) -> float:
    """The hundredth with the highest macro F1 on (N, L) labels; of equals, the nearest to 1/2."""
    thresholds, columns = np.arange(1, 100) / 100, np.arange(labels.shape[1])
    counts = np.zeros((2, 100, len(columns)), np.int32)  # by truth, thresholds reached and label
    for truth, row in zip(labels, probabilities, strict=True):
        reached = thresholds.astype(row.dtype).searchsorted(row, side="right")
        counts[truth.astype(int), reached, columns] += 1
    wrong, hits = counts[:, ::-1].cumsum(1)[:, ::-1]  # (100, L) of those that reach each

    def merit(hundredths: int) -> tuple[float, int]:
        f1 = _f1(hits[0], wrong[hundredths] + hits[hundredths], hits[hundredths])
        return float(f1.mean()), -abs(hundredths - 50)

    return max(range(1, 100), key=merit) / 100


def correlations(labels: Array, predicted: Array) -> dict[str, float]:
    return {
        "pearson": _pearson(labels, predicted),
        "spearman": _pearson(_ranks(labels), _ranks(predicted)),
    }


class TagResult(NamedTuple):
    """A sentence's true and predicted tags, and its true and predicted entities."""

    wanted: Sequence[str]
    given: Sequence[str]
    true: Sequence[Entity]  # these may overlap, as tags cannot
    found: Sequence[Entity]
    words: Sequence[str] = ()  # that the entities count

    @classmethod
    def of(cls, wanted: Sequence[str], given: Sequence[str], *, by_entity: bool) -> "TagResult":
        """With plain tags, each word counts as an entity."""
        true, found = (
            entities(tags) if by_entity else [Entity(tag, n, n) for n, tag in enumerate(tags)]
            for tags in (wanted, given)
        )
        return cls(wanted, given, true, found)

    @property
    def right_tags(self) -> int:
        return sum(tag == guess for tag, guess in zip(self.wanted, self.given, strict=True))

    @property
    def sides(self) -> tuple[Collection[Entity], ...]:
        """Those that are wanted, are given, and are given rightly."""
        return self.true, self.found, set(self.true) & set(self.found)


def tag_scores(results: Sequence[TagResult], *, by_entity: bool) -> dict[str, Any]:
    """`macro_f1` and `per_class` are of the entity types, or else of the tags."""
    words = sum(len(each.wanted) for each in results)
    scores = {"accuracy": _percent(sum(each.right_tags for each in results), words)}
    sides = zip(*(each.sides for each in results), strict=True)
    counts = [Counter(entity.type for each in side for entity in each) for side in sides]
    if by_entity:
        scores |= _shares(*(each.total() for each in counts))
    names = sorted(counts[0] | counts[1])
    return scores | _by_class(names, *([each[name] for name in names] for each in counts))


def _by_class(names: Sequence[str], *counts: Sequence[int]) -> dict[str, Any]:
    """From how often each class is wanted, is given, and is given rightly."""
    per_class, occurring = {}, []
    for name, wanted, given, hits in zip(names, *counts, strict=True):
        per_class[name] = _shares(wanted, given, hits) | {"support": wanted}
        if wanted or given:
            occurring.append(per_class[name]["f1"])
    return {"macro_f1": float(np.mean(occurring or 0)), "per_class": per_class}


def _shares(wanted: int, given: int, hits: int) -> dict[str, float]:
    f1 = float(_f1(wanted, given, hits))
    return {"precision": _percent(hits, given), "recall": _percent(hits, wanted), "f1": f1}


def _f1(wanted: Array | int, given: Array | int, hits: Array | int) -> Array:
    return np.asarray(200 * hits / np.maximum(1, wanted + given))


def _pearson(x: Array, y: Array) -> float:
    if x.min() == x.max() or y.min() == y.max():
        return 0.0
    return 100 * float(np.corrcoef(x, y)[0, 1])


def _ranks(values: Array) -> Array:
    """Equal values share the mean of their ranks."""
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: Array = (np.cumsum(counts) - (counts - 1) / 2)[groups]
    return ranks


def _percent(part: float, whole: float) -> float:
    return float(100 * part / whole) if whole else 0.0
