"""The lines of CoNLL files: which are comments, and where a word's fields part."""

import re
from collections.abc import Collection
from itertools import islice
from pathlib import Path

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.columns import listing
from heedful.preprocessing.readers.formats import HEAD_ROWS
from heedful.preprocessing.readers.header import Rows, is_filled
from heedful.preprocessing.readers.lines import read_raw_lines, row_end

CONLLU_COLUMNS = "ID FORM LEMMA UPOS XPOS FEATS HEAD DEPREL DEPS MISC".split()  # noqa: SIM905

_SPACES, _TAB = re.compile(r"[ \t]+"), re.compile(r" *\t *")
_OPENS_COMMENT = re.compile("#+[ \xa0]")
_COMMENT_WORD = re.compile(r"(\w*_)?id|newdoc|newpar|text|sent(ence)?|doc(ument)?|begin|end", re.I)


def read_conll(path: Path, format: str | None, encoding: str | None) -> Rows:
    """Cells between tabs if the file has tabs, and else between spaces."""
    end = row_end(path, encoding)
    lines = filter(str.strip, read_raw_lines(path, encoding, end=end))
    head = list(islice((line for line in lines if not _OPENS_COMMENT.match(line)), HEAD_ROWS))
    tabs = format == "tsv" or (head and 2 * sum("\t" in line.strip() for line in head) >= len(head))
    for number, line in enumerate(read_raw_lines(path, encoding, end=end), 1):
        line = line.rstrip(" \t\r\n").lstrip(" ")
        yield number, (_TAB if tabs else _SPACES).split(line) if line else []


def respaced(cell: str, tags: Collection[str]) -> list[str]:
    """A line with spaces among lines with tabs. `New York` is a word that lacks its tag."""
    cells = _SPACES.split(cell)
    has_tag = "  " in cell or cells[-1] in tags or cells[-1].isupper() or cells[-1][1:2] == "-"
    return cells if has_tag else [cell]


def is_comment(cells: list[str], width: int, tags: Collection[str]) -> bool:
    """For a line before a sentence. `# O` is the word #, and `#tag O` a hashtag."""
    if not cells[0].startswith("#") or cells == ["#"]:
        return False
    after_marks = cells[0].lstrip("#")
    if _OPENS_COMMENT.match(cells[0]) or (not after_marks and len(cells) != width):
        return True
    if after_marks:  # as #begin or #id=3
        return len(cells) != width and ("=" in after_marks or _opens_comment(after_marks))
    if "=" in cells[2:3]:
        return True
    if len(cells) == 1:
        return False
    assigns = "=" in "".join(cells) and not any("=" in tag for tag in tags)
    return cells[-1] not in tags and (assigns or _opens_comment(cells[1]))


def _opens_comment(word: str) -> bool:
    return bool(_COMMENT_WORD.fullmatch(word.rstrip(":")))


def read_conllu(path: Path, encoding: str | None) -> Rows:
    """The fields of each word, and none between sentences."""
    for number, line in enumerate(read_raw_lines(path, encoding), 1):
        cells = line.strip().split("\t")
        if not is_filled(cells):
            yield number, []
        elif cells[0].startswith("#"):
            continue
        elif len(cells) != len(CONLLU_COLUMNS) or not re.fullmatch(r"\d+([-.]\d+)?", cells[0]):
            raise InputError(
                f"{path}, line {number:,} is not CoNLL-U, which has a word's number and 9 more "
                f"fields between tabs. Found {listing(cells)}. For other columns, add format=conll."
            )
        elif cells[0].isdigit():  # 1-2 spells out a contraction, and 1.1 is an elided word
            yield number, cells
