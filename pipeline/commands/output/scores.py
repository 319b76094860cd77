"""Scores on standard output: a small table for a person, and JSON for a program."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from heedful.pipeline.reports.score_names import is_loss
from heedful.preprocessing.utils.text import printable

_CLASSES_SHOWN = 30


def print_scores(scores: Mapping[str, Any]) -> None:
    if not sys.stdout.isatty():
        print(json.dumps(scores))
        return
    from rich import box, console, table, text

    terminal = console.Console(highlight=False)
    for place, rows in enumerate(_tables(scores)):
        grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, show_header=any(rows[0]))
        for number, heading in enumerate(rows[0]):
            grid.add_column(text.Text(heading), justify="right" if number else "left")
        for row in rows[1:]:
            grid.add_row(*map(text.Text, row))
        if place:
            terminal.print()
        terminal.print(grid)
    for key, value in scores.items():
        if isinstance(value, str):
            terminal.print(text.Text(f" {key}: {printable(value)}"), soft_wrap=True)


def _tables(scores: Mapping[str, Any]) -> Iterator[list[Sequence[str]]]:
    """The first row of each has its headings."""
    others = {"95% interval": scores["intervals"]} if "intervals" in scores else {}
    others |= {name: scores[name] for name in ("init", "unseen") if scores.get(name)}
    others |= {f"mix.{printable(name)}": each for name, each in scores.get("mix", {}).items()}
    yield [
        ["", "model" if others else "", *others],
        *(
            [key, *(_cell(key, each.get(key)) for each in (scores, *others.values()))]
            for key, value in scores.items()
            if isinstance(value, int | float)
        ),
    ]
    if classes := list(scores.get("per_class", {}).items()):
        rows: list[Sequence[str]] = [["", *classes[0][1]]]
        for name, each in classes[:_CLASSES_SHOWN]:
            rows.append([printable(name[:40]), *(_cell(*item) for item in each.items())])
        if len(classes) > _CLASSES_SHOWN:
            rows.append([f"and {len(classes) - _CLASSES_SHOWN:,} more"])
        yield rows


def _cell(key: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, list):
        return " to ".join(_cell(key, each) for each in value)
    if isinstance(value, int) or abs(value) >= 1_000:
        return f"{value:,.0f}"
    if is_loss(key) or key == "p_value":
        return f"{value:.3f}" if value >= 0.001 else f"{value:.1e}"
    return f"{value:.2f}"
