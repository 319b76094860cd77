"""The picture of a run's history."""

from pathlib import Path

from heedful.pipeline.reports.curves import curves_of
from heedful.preprocessing.storage.writing import replacing


def draw_curves(rows: list[dict[str, float]], monitor: str, path: Path) -> None:
    from matplotlib.figure import Figure

    panels = curves_of(rows, monitor)
    figure = Figure(figsize=(5.5 * len(panels), 4))
    # Fixed margins, because a layout engine would draw everything twice more.
    left, right = 0.16 / len(panels), 1 - 0.04 / len(panels)
    figure.subplots_adjust(left=left, right=right, bottom=0.12, top=0.95, wspace=0.25)
    for place, (label, curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), place, xlabel="step", ylabel=label)
        for column, points in curves.items():
            marker = "o" if column.startswith("valid") or len(points) == 1 else ""
            axes.plot(*zip(*points, strict=True), marker=marker, markersize=4, label=column)
        axes.set_xlim(left=0)
        axes.grid(alpha=0.3)
        axes.legend()
    with replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=110)
