"""Attention as heat maps and as JSON."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from heedful.pipeline.inference.search.engine import Alignment
from heedful.preprocessing.storage.writing import NewFolder, replacing_folder

INCHES_FOR_A_TOKEN = 0.17
LARGEST_INCHES = 40  # of a picture's side; past it, tokens and their labels shrink

_OUR_JSON = re.compile(rb'\{"source": \[.*\]\]\]\]\}\n', re.DOTALL)
_PEEKED_BYTES = 128


@contextmanager
def attention_folder(path: str | None, live: bool) -> Iterator["AttentionFolder | None"]:
    """The pictures replace those of an earlier input at the end, or if `live` as they are drawn."""
    if path is None:
        yield None
        return
    with replacing_folder(Path(path).expanduser(), _earlier_pictures) as new:
        yield AttentionFolder(new, live)


def _earlier_pictures(folder: Path) -> Iterator[str]:
    for weights in folder.glob("*.json"):
        if weights.stem.isdecimal() and _OUR_JSON.fullmatch(_both_ends(weights)):
            yield weights.name
            if b"Matplotlib" in _both_ends(picture := weights.with_suffix(".png")):
                yield picture.name


def _both_ends(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        start = file.read(_PEEKED_BYTES)
        file.seek(max(len(start), path.stat().st_size - _PEEKED_BYTES))
        return start + file.read()


class AttentionFolder:
    """Gets N.png and N.json for line N of the input."""

    def __init__(self, folder: NewFolder, live: bool) -> None:
        from heedful.pipeline.inference.pictures.fonts import Fonts

        self.folder, self.live, self.fonts, self.count = folder, live, Fonts(), 0

    def add(self, alignments: Iterable[Alignment]) -> None:
        for alignment in alignments:
            self.count += 1
            numbers, picture = (self.folder.file(f"{self.count}.{end}") for end in ("json", "png"))
            weights = alignment.weights.astype(np.float64).round(5).tolist()
            content = json.dumps(alignment._asdict() | {"weights": weights}, ensure_ascii=False)
            numbers.write_text(content + "\n", encoding="utf-8", newline="\n")
            self._draw(alignment, picture)
        if self.live:
            self.folder.publish()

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
        figure.savefig(path, format="png", dpi=90, bbox_inches="tight")
