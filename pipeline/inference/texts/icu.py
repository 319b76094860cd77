"""The arguments of ICU messages that choose among texts, as {n, plural, one {…} other {…}} does."""

import re
from collections.abc import Iterator
from itertools import pairwise

DEEPEST = 40  # braces

COUNT = re.compile(r"(?<![^\s({>\ufdd1])#(?![\w#])")  # in a branch, it stands for the number
_HEAD = re.compile(r"\{\s*[\w.]+\s*,\s*(?:plural|select|selectordinal)\s*,")
_BRACE = re.compile("[{}]")


def icu_arguments(text: str) -> Iterator[tuple[int, int]]:
    """Where each outermost one starts and ends."""
    end = 0
    for head in _HEAD.finditer(text):
        if head.start() >= end and (edges := _edges(text, head.start())):
            yield head.start(), (end := edges[-1])


def icu_parts(argument: str) -> list[str]:
    """The frame and the branches, in turn."""
    return [argument[start:end] for start, end in pairwise(_edges(argument, 0))]


def _edges(text: str, start: int) -> list[int]:
    """None if its braces do not close."""
    edges, depth = [start], 0
    for brace in _BRACE.finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if (brace[0], depth) in (("{", 2), ("}", 1)):
            edges.append(brace.end() if depth == 2 else brace.start())
        if not 0 < depth <= DEEPEST:
            return [] if depth else [*edges, brace.end()]
    return []
