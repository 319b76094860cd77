"""The report as one HTML page that needs no other file and no network."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from heedful.pipeline.reports.blocks import rounded, spelled, visible
from heedful.pipeline.reports.course import Course
from heedful.pipeline.reports.evaluation import Evaluation
from heedful.pipeline.reports.verdict import Verdict, figures
from heedful.preprocessing.reporting.page import STYLE

_OPENING = b'<!doctype html><html lang="en" data-heedful="report">'


def render_page(
    title: str, evaluation: Evaluation | None, verdict: Verdict, course: Course | None = None
) -> str:
    """A run without validation data has no `evaluation`."""
    sections = list(evaluation.sections()) if evaluation else []
    if course is not None:
        sections = [*course.sections(verdict.trivial), *sections, course.appendix()]
    return _OPENING.decode() + _template().render(
        title=title,
        evaluation=evaluation,
        verdict=verdict,
        sections=[section for section in sections if section.blocks],
    )


def is_page(path: Path) -> bool:
    """Whether heedful wrote this file as a report."""
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_OPENING)) == _OPENING


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("heedful.pipeline.reports"),
        autoescape=True,
        finalize=_finalize,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "block_name": lambda block: type(block).__name__,
        "number": _number,
        "spelled": spelled,
    }
    folder = files("heedful.pipeline.reports") / "templates"
    style, script = (folder.joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    environment.globals |= {
        "figures": figures,
        "rounded": rounded,
        "style": Markup(STYLE + style),
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    return environment.get_template("page.html")


def _finalize(value: Any) -> Any:
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.2g}" if 0 < abs(value) < 1 else f"{value:,.1f}"
