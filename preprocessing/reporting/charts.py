"""Curves and scatter plots, in the coordinates of an SVG picture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from heedful.preprocessing.reporting.blocks import spread

LEFT, RIGHT, TOP, BOTTOM = 46, 346, 10, 190  # of the axes, in a picture of 360 by 230
_MOST_POINTS = 400  # of a curve
MOST_DOTS = 3_000
_FLAT = 1e-12  # values that differ by less than this share count as one

Points = Sequence[tuple[float, float]]


class Series(NamedTuple):
    name: str
    style: Literal["curve", "dots", "guide", "best"]
    points: Points

    @classmethod
    def curve(cls, name: str, points: Points) -> "Series":
        return cls(name, "curve", [points[n] for n in spread(len(points), _MOST_POINTS)])


@dataclass(frozen=True)
class Chart:
    title: str
    across: str
    lines: list[Series]
    x_ticks: dict[float, str]
    y_ticks: dict[float, str]
    frame = LEFT, RIGHT, TOP, BOTTOM

    @classmethod
    def of(
        cls, title: str, across: str, lines: Sequence[Series], *, steps: bool = False
    ) -> "Chart":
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
        from matplotlib.ticker import EngFormatter, MaxNLocator

        finite = [value for value in values if math.isfinite(value)]
        low, high = min(finite), max(finite)
        if high - low <= flat * abs(high):
            low, high = low - max(1, abs(low) / 10), high + max(1, abs(high) / 10)
        locator = MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole)
        ticks = list(map(float, locator.tick_values(low, high)))
        self.low, self.high, self.start, self.end = ticks[0], ticks[-1], start, end
        with_unit = EngFormatter(sep="")  # for large numbers only: it would write 0.5 as 500m
        self.ticks = {self.place(n): with_unit(n) if abs(n) >= 1e4 else f"{n:g}" for n in ticks}

    def place(self, value: float) -> float:
        share = min(1, max(0, (value - self.low) / (self.high - self.low)))
        return round(self.start + share * (self.end - self.start), 1)
