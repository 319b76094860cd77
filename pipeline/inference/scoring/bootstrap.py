"""How far scores depend on the sample: they are taken again on records drawn with replacement."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from heedful.preprocessing.utils.arrays import Array

RESAMPLES = (200, 1_000)  # the fewest and the most
RESAMPLED_RECORDS = 20_000_000  # between those two, so many are drawn in all
TAIL = 0.025  # on each side of an interval


def resampled(
    scores_of: Callable[[Array], Mapping[str, Any]], rows: Array, names: Iterable[str]
) -> dict[str, Array]:
    """Each score in each resample, or NaN where it has none. Equal `rows` get equal resamples."""
    generator, count = np.random.default_rng(0), len(rows)
    resamples = int(np.clip(RESAMPLED_RECORDS // count, *RESAMPLES))
    drawn = [scores_of(rows[generator.integers(count, size=count)]) for _ in range(resamples)]
    return {name: np.array([each.get(name) for each in drawn], np.float64) for name in names}


def interval(score: float, draws: Array) -> list[float]:
    """The draws' 95% range, with their median moved to the score.

    That is needed by a mean over rare classes, some of which every resample lacks.
    """
    if not len(draws := draws[np.isfinite(draws)]):
        return [score, score]
    low, median, high = np.quantile(draws, [TAIL, 0.5, 1 - TAIL]).tolist()
    return [score + (low - median), score + (high - median)]


def percent_interval(score: float, draws: Array, records: int | Array) -> list[float]:
    """Where all records are right or all wrong, no resample differs, and the binomial bounds it.

    A mean over classes has the `records` of each.
    """
    low, high = interval(score, draws)
    if low == high:
        unseen = 100 * float(np.mean(1 - TAIL ** (1 / records)))
        return [low - unseen * (round(score, 9) == 100), high + unseen * (score == 0)]
    floor = -100.0 if score < 0 or (draws < 0).any() else 0.0  # a correlation may be negative
    return [max(low, floor), min(high, max(score, 100.0))]


def p_value(difference: float, draws: Array, differing: int) -> float:
    """Two-sided: how often a resample's difference is as far from this one as that is from 0."""
    draws = draws[np.isfinite(draws)]
    extreme = np.count_nonzero(abs(draws - difference) >= abs(difference) * (1 - 1e-9))
    # Even if one model wins wherever they differ, a coin does that with the second probability.
    return max((1 + extreme) / (1 + len(draws)), min(1, 0.5 ** (differing - 1)))
