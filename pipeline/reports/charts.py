"""Curves and scatter plots, in the coordinates of an SVG picture."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from heedful.pipeline.reports.blocks import spread

LEFT, RIGHT, TOP, BOTTOM = 46, 346, 10, 190  # of the axes, in a picture of 360 by 230
MOST_POINTS = 400  # of a curve
MOST_DOTS = 3_000
_FLAT = 1e-12  # values that differ by less than this share count as one

Points = Sequence[tuple[float, float]]


class Line(NamedTuple):
    name: str
    style: Literal["curve", "dots", "guide", "best"]
    points: Points


@dataclass(frozen=True)
class Chart:
    title: str
    across: str
    lines: list[Line]
    x_ticks: dict[float, str]
    y_ticks: dict[float, str]
    frame = LEFT, RIGHT, TOP, BOTTOM

    @classmethod
    def of(cls, title: str, across: str, lines: Sequence[Line], *, steps: bool = False) -> "Chart":
        """An infinite coordinate stands for that end of its axis."""
        xs, ys = zip(*(point for line in lines for point in line.points), strict=True)
        x = _Axis((0, *xs) if steps else xs, LEFT, RIGHT, whole=steps)
        y = _Axis(ys, BOTTOM, TOP, flat=1e-3 if steps else _FLAT)  # a log's figures are rounded
        placed = [
            line._replace(points=[(x.place(a), y.place(b)) for a, b in line.points])
            for line in lines
        ]
        return cls(title, across, placed, x.ticks, y.ticks)


@dataclass(frozen=True)
class Charts:
    charts: Sequence[Chart]
    caption: str = ""


def curves(
    title: str, rows: Sequence[Mapping[str, float]], columns: Sequence[str], guides: Sequence[Line]
) -> Chart | None:
    lines = []
    for column in columns:
        points = [
            (row["step"], row[column]) for row in rows if math.isfinite(row.get(column, np.nan))
        ]
        if points:
            lines.append(
                Line(column, "curve", [points[i] for i in spread(len(points), MOST_POINTS)])
            )
    return Chart.of(title, "step", [*lines, *guides], steps=True) if lines else None


class _Axis:
    def __init__(
        self,
        values: Sequence[float],
        start: int,
        end: int,
        *,
        whole: bool = False,
        flat: float = _FLAT,
    ) -> None:
        finite = [value for value in values if math.isfinite(value)]
        low, high = min(finite), max(finite)
        if high - low <= flat * abs(high):
            low, high = low - max(1, abs(low) / 10), high + max(1, abs(high) / 10)
        unit = 10.0 ** math.floor(math.log10((high - low) / 5))
        step = next(n * unit for n in (1, 2, 5, 10, 20) if 6 * n * unit >= high - low)
        step = max(1, step) if whole else step
        first, last = math.floor(low / step), math.ceil(high / step)
        self.low, self.high, self.start, self.end = first * step, last * step, start, end
        self.ticks = {self.place(n * step): _label(n * step) for n in range(first, last + 1)}

    def place(self, value: float) -> float:
        share = min(1, max(0, (value - self.low) / (self.high - self.low)))
        return round(self.start + share * (self.end - self.start), 1)


def _label(value: float) -> str:
    for size, letter in (1e9, "G"), (1e6, "M"), (1e4, "k"):
        if abs(value) >= size:
            return f"{value / (1e3 if letter == 'k' else size):g}{letter}"
    return f"{value:g}"
