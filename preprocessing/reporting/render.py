"""Blocks as one HTML page that needs no other file and no network."""

import base64
import hashlib
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from heedful.preprocessing.reporting.blocks import OTHERS, Section, direction, visible

_PACKAGE = "heedful.preprocessing.reporting"


def render(kind: str, title: str, sections: Iterable[Section], *, subtitle: str = "") -> str:
    shown = [section for section in sections if section.blocks]
    return opening(kind) + _template().render(title=title, subtitle=subtitle, sections=shown)


def opening(kind: str) -> str:
    """It tells our page of that kind from any other file."""
    return f'<!doctype html><html lang="en" data-heedful="{kind}">'


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader(_PACKAGE),
        autoescape=True,
        finalize=_finalize,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"class_name": lambda value: type(value).__name__, "number": _number}
    folder = files(_PACKAGE) / "templates"
    style, script = (folder.joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    environment.globals |= {
        "OTHERS": OTHERS,
        "direction": direction,
        "style": Markup(style),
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
