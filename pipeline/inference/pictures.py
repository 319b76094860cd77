"""Attention as heat maps and as JSON."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from heedful.pipeline.inference.translation import Alignment
from heedful.preprocessing.storage.writing import replacing, write_text

INCHES_FOR_A_TOKEN = 0.17
LARGEST_INCHES = 40  # of a picture's side; past it, tokens and their labels shrink


class AttentionFolder:
    """Gets N.png and N.json for line N of the input."""

    def __init__(self, path: str | Path) -> None:
        from heedful.pipeline.inference.fonts import Fonts

        self.path, self.fonts, self.count = Path(path).expanduser(), Fonts(), 0

    def add(self, alignments: Iterable[Alignment]) -> None:
        for alignment in alignments:
            self.count += 1
            weights = alignment.weights.astype(np.float64).round(5).tolist()
            content = json.dumps(alignment._asdict() | {"weights": weights}, ensure_ascii=False)
            write_text(self.path / f"{self.count}.json", content + "\n")
            self._draw(alignment, self.path / f"{self.count}.png")

    def _draw(self, alignment: Alignment, path: Path) -> None:
        """A panel for each layer and head: a row for each target token, a column for each source's.

        The panels are one image and the labels plain text, because axes are slow to lay out.
        """
        from matplotlib import colormaps
        from matplotlib.figure import Figure

        layers, heads, rows, columns = alignment.weights.shape
        gap = 2 if layers * heads > 1 else 0
        spaced = np.pad(
            alignment.weights, [(0, 0), (0, 0), (0, gap), (0, gap)], constant_values=np.nan
        )
        height, width = layers * (rows + gap) - gap, heads * (columns + gap) - gap
        image = spaced.transpose(0, 2, 1, 3).reshape(height + gap, width + gap)[:height, :width]
        cell = min(INCHES_FOR_A_TOKEN * (1 if gap else 2), LARGEST_INCHES / max(height, width))
        figure = Figure(figsize=(width * cell, height * cell))
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        colours = colormaps["viridis"].with_extremes(bad="white")
        shown = axes.imshow(image, colours, vmin=0, vmax=1, aspect="auto", interpolation="nearest")
        source, target = ([self.fonts.legible(t) for t in side] for side in alignment[:2])

        def write(x: float, y: float, text: str, across: str, down: str, turn: int = 0) -> None:
            size = min(11, max(1, 52 * cell))
            style = {"family": self.fonts.families, "size": size, "parse_math": False}
            axes.text(x, y, text, style, ha=across, va=down, rotation=turn)

        for layer in range(layers):
            for row, token in enumerate(target, layer * (rows + gap)):
                write(-0.8, row, token, "right", "center")
        for head in range(heads):
            for column, token in enumerate(source, head * (columns + gap)):
                write(column, height - 0.2, token, "center", "top", 90)
        for layer, head in np.ndindex(layers, heads) if gap else ():
            x, y = head * (columns + gap) + (columns - 1) / 2, layer * (rows + gap) - 0.6
            write(x, y, f"layer {layer + 1}, head {head + 1}", "center", "bottom")
        bar = figure.add_axes((1 + 0.6 / width, 0, 0.6 / width, min(1, 2 * rows / height)))
        figure.colorbar(shown, bar, label="attention weight")
        with replacing(path) as partial:
            figure.savefig(partial, format="png", dpi=90, bbox_inches="tight")
