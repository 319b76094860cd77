"""Which curves show how a run went, on its page and in its picture."""

import math
from collections.abc import Mapping, Sequence

from heedful.pipeline.reports.score_names import is_loss

Curve = list[tuple[float, float]]  # steps and values


def curves_of(
    rows: Sequence[Mapping[str, float]], monitor: str, also: str | None = None
) -> dict[str, dict[str, Curve]]:
    """By score, and then by column of metrics.csv. If `monitor` is a loss, accuracies join it."""
    columns = list({column: None for row in rows for column in row})
    scores = ["loss", monitor, also or monitor]
    if is_loss(monitor):
        scores += [_score_in(column) for column in columns if column.endswith("accuracy")]
    panels: dict[str, dict[str, Curve]] = {score: {} for score in scores}
    for column in columns:
        if (panel := panels.get(_score_in(column))) is not None:
            points = ((row["step"], row.get(column, math.nan)) for row in rows)
            if finite := [point for point in points if math.isfinite(point[1])]:
                panel[column] = finite
    return {score: panel for score, panel in panels.items() if panel}


def _score_in(column: str) -> str:
    """Such as bleu in valid_bleu or in valid_mix.general.bleu."""
    return column.partition("_")[2].rpartition(".")[2]
