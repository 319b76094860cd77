"""The table that ends a sweep."""

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from heedful.pipeline.reports.score_names import is_loss

_NO_SCORES = ("steps", "best_step", "train_seconds", "tokens_per_second")


class RunResult(NamedTuple):
    chosen: tuple[str, ...]  # the swept overrides
    status: int
    metrics: dict[str, Any]

    @property
    def values(self) -> dict[str, str]:
        pairs = (each.lstrip("+").partition("=") for each in self.chosen)
        return {key: value for key, _, value in pairs}


def table_of(runs: Sequence[RunResult]) -> str:
    """A row for each run. Those that differ in the seed alone are followed by their mean."""
    keys = sorted({key: 0 for run in runs for key in run.values}, key=lambda key: key == "seed")
    numbers = (
        key for run in runs for key, value in run.metrics.items() if type(value) in (int, float)
    )
    scores = [key for key in dict.fromkeys(numbers) if key not in _NO_SCORES]
    groups: dict[tuple[str, ...], list[RunResult]] = {}
    for run in runs:
        groups.setdefault(tuple(run.values.get(k, "") for k in keys if k != "seed"), []).append(run)

    rows = [[*keys, *scores, ""]]
    for shared, group in groups.items():
        for run in group:
            cells = [*(run.values.get(key, "") for key in keys), *_summaries(scores, [run])]
            rows.append([*cells, f"failed with status {run.status}" if run.status else ""])
        seeds = list({run.values.get("seed"): run for run in group if run.metrics}.values())
        if len(seeds) > 1:
            rows.append([*shared, f"mean ± sd of {len(seeds)}", *_summaries(scores, seeds), ""])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _summaries(scores: list[str], runs: list[RunResult]) -> list[str]:
    cells = []
    for score in scores:
        values = [run.metrics[score] for run in runs if run.metrics.get(score) is not None]
        digits = 3 if is_loss(score) else 2
        parts = [sum(values) / len(values)] if values else []
        if len(values) > 1 and all(map(math.isfinite, values)):
            parts.append(statistics.stdev(values))
        cells.append(" ± ".join(f"{part:.{digits}f}" for part in parts))
    return cells
