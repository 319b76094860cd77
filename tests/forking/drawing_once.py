"""Run before training is imported. A process then draws each kind of curves.png once.

Later runs with the same curves get a copy, since drawing takes a fifth of a tiny run.
"""

from heedful.pipeline.reports.curves import curves_of
from heedful.pipeline.training.monitoring import curves
from heedful.preprocessing.storage.writing import replacing

pictures = {}


def draw_curves(rows, monitor, path, draw=curves.draw_curves):
    panels = curves_of(rows, monitor).values()
    kind = tuple((name, len(points) > 1) for panel in panels for name, points in panel.items())
    if kind in pictures:
        with replacing(path) as partial:
            partial.write_bytes(pictures[kind])
    else:
        draw(rows, monitor, path)
        pictures[kind] = path.read_bytes()


curves.draw_curves = draw_curves
