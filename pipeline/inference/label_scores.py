"""Scores of classes, values and tags, up to 100. One that is undefined counts as 0."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from heedful.preprocessing.cleaning.labels import entities
from heedful.preprocessing.utils.arrays import Array


def class_scores(labels: Array, predicted: Array, classes: int, positive: int) -> dict[str, float]:
    """`f1` is that of `positive` among two classes, and else the mean over those that occur."""
    total = len(labels)
    wanted, given, hits = (
        np.bincount(each, minlength=classes).astype(np.float64)
        for each in (labels, predicted, labels[labels == predicted])
    )
    f1 = 2 * hits / np.maximum(1, wanted + given)
    spread = np.sqrt((total**2 - given @ given) * (total**2 - wanted @ wanted))
    return {
        "accuracy": _percent(hits.sum(), total),
        "f1": 100 * float(f1[positive] if classes == 2 else f1[wanted + given > 0].mean()),
        "matthews": _percent(hits.sum() * total - wanted @ given, float(spread)),
    }


def multilabel_scores(labels: Array, predicted: Array, names: Sequence[str]) -> dict[str, Any]:
    """From (N, L) booleans. The macro average is over all labels, as scikit-learn's is."""
    wanted, given, hits = (each.sum(0).tolist() for each in (labels, predicted, labels & predicted))
    per_class = {
        name: {
            "precision": _percent(right, said),
            "recall": _percent(right, support),
            "f1": _percent(2 * right, support + said),
            "support": support,
        }
        for name, support, said, right in zip(names, wanted, given, hits, strict=True)
    }
    return {
        "accuracy": _percent((labels == predicted).all(1).sum(), len(labels)),
        "micro_f1": _percent(2 * sum(hits), sum(wanted) + sum(given)),
        "macro_f1": float(np.mean([each["f1"] for each in per_class.values()])),
        "per_class": per_class,
    }


def best_threshold(labels: Array, probabilities: Array) -> float:
    """The hundredth with the highest macro F1 on (N, L) labels; of equals, the nearest to 1/2."""
    wanted = labels.sum(0)

    def merit(hundredths: int) -> tuple[float, int]:
        predicted = probabilities >= hundredths / 100
        f1 = 2 * (labels & predicted).sum(0) / np.maximum(1, wanted + predicted.sum(0))
        return float(f1.mean()), -abs(hundredths - 50)

    return max(range(1, 100), key=merit) / 100


def correlations(labels: Array, predicted: Array) -> dict[str, float]:
    return {
        "pearson": _pearson(labels, predicted),
        "spearman": _pearson(_ranks(labels), _ranks(predicted)),
    }


def tag_scores(
    sentences: Sequence[tuple[Sequence[str], Sequence[str]]], *, by_entity: bool
) -> dict[str, float]:
    """Each sentence is its true tags and its predicted ones."""
    right = [tag == guess for each in sentences for tag, guess in zip(*each, strict=True)]
    accuracy = {"accuracy": _percent(sum(right), len(right))}
    if not by_entity:
        return accuracy
    wanted, given = (
        {(number, entity) for number, tags in enumerate(side) for entity in entities(tags)}
        for side in zip(*sentences, strict=True)
    )
    hits = len(wanted & given)
    return accuracy | {
        "precision": _percent(hits, len(given)),
        "recall": _percent(hits, len(wanted)),
        "f1": _percent(2 * hits, len(wanted) + len(given)),
    }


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
