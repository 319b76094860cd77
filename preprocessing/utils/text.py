"""Facts about characters, and users' text on its way to a terminal or a page."""

import re
from collections.abc import Sequence

# Thai, Lao, Burmese and Khmer, which have no spaces between words, as ranges for a regex.
THAI_TO_KHMER = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
LONGEST_NAME = 60


def with_single_spaces(text: str) -> str:
    """No-break spaces stay, but at the ends."""
    return re.sub(r"[^\S\xa0\u202f]+", " ", text).strip()


def printable(text: str) -> str:
    """A control character in users' text must not reach a terminal or a page as one."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def some_of(items: Sequence[str], most: int) -> str:
    """The first, and a count of the rest."""
    shown = ", ".join(items[:most])
    return shown if len(items) <= most else f"{shown}, and {len(items) - most:,} more"


def short(name: str) -> str:
    half = LONGEST_NAME // 2
    return name if len(name) <= LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"
