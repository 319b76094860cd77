"""The picture of a run's course."""

from pathlib import Path

from heedful.preprocessing.storage.writing import replacing


def draw_curves(rows: list[dict[str, float]], monitor: str, path: Path) -> None:
    """Losses on the left. On the right, the score that chose the model, or else the accuracies."""
    from matplotlib.figure import Figure

    columns = list({column: None for row in rows for column in row})
    scores = [column for column in columns if column.endswith("accuracy")]
    if not monitor.endswith("loss"):
        scores = [c for c in columns if c == f"valid_{monitor}" or c.endswith(f".{monitor}")]
    panels = {"loss": [column for column in columns if column.endswith("loss")], "score": scores}
    panels = {label: curves for label, curves in panels.items() if curves}
    figure = Figure(figsize=(5.5 * len(panels), 4))
    # Fixed margins, because a layout engine would draw everything twice more.
    left, right = 0.16 / len(panels), 1 - 0.04 / len(panels)
    figure.subplots_adjust(left=left, right=right, bottom=0.12, top=0.95, wspace=0.25)
    for place, (label, curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), place, xlabel="step", ylabel=label)
        for column in curves:
            points = [(row["step"], row[column]) for row in rows if column in row]
            marker = "o" if column.startswith("valid") or len(points) == 1 else ""
            axes.plot(*zip(*points, strict=True), marker=marker, markersize=4, label=column)
        axes.set_xlim(left=0)
        axes.grid(alpha=0.3)
        axes.legend()
    with replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=110)
