"""How far two versions of a model, such as one and its quantised export, predict the same."""

from collections.abc import Sequence
from typing import Any

from heedful.pipeline.inference.predictors.base import Prediction, predictor_of
from heedful.pipeline.model import Model
from heedful.preprocessing.utils.progress import track

_AT_ONCE = 256
_CONFIDENCES = ("probabilities", "score", "entities")  # the tags decide the rest of those


def disagreement(first: Model, second: Model, records: Sequence[Any]) -> str:
    """In words, for validation records of their task."""
    predictors = predictor_of(first), predictor_of(second)
    queries = list(map(predictors[0].query_of, records))
    pairs: list[tuple[Prediction, ...]] = []
    for start in track(range(0, len(queries), _AT_ONCE), "Comparing"):
        chunk = queries[start : start + _AT_ONCE]
        pairs += zip(*(each.predict(chunk) for each in predictors), strict=True)
    if "value" in pairs[0][0]:
        moves = [abs(a["value"] - b["value"]) for a, b in pairs]
        mean, most = sum(moves) / len(moves), max(moves)
        return f"moves the {len(pairs):,} predictions by {mean:.3g} on average, {most:.3g} at most"
    changed = sum(any(a[key] != b[key] for key in a if key not in _CONFIDENCES) for a, b in pairs)
    return f"changes {changed:,} of {len(pairs):,} predictions ({changed / len(pairs):.1%})"
