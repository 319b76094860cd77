"""Documents for pretraining: plain text, WikiExtractor output, WikiText, or a table's column."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account, Layout
from heedful.preprocessing.readers.columns import first_present, listing
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.readers.formats import detect_format
from heedful.preprocessing.readers.lines import read_lines
from heedful.preprocessing.readers.tables import Table, open_table, text_rows

PART_CHARACTERS = 500_000

_USUAL_NAMES = ("text", "content", "document", "body")
_EXTRACTED_KEYS = {"id", "revid", "url", "title", "text"}  # of WikiExtractor's --json
_WIKITEXT_HEADING = re.compile(r"\s*((?:= )+)(.*?)(?: =)+\s*")


class Document(NamedTuple):
    """A document, or one part of a very long one."""

    text: str  # a paragraph or a sentence on each line
    file: str
    line: int
    continued: bool  # whether it is a later part of the document before it


# A line's number and its text, where None closes a document.
_Lines = Iterator[tuple[int, str | None]]


def read_documents(
    pattern: str,
    *,
    text: str | None = None,
    format: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    account: Account | None = None,
) -> Iterator[Document]:
    """Every document. The end of a file ends one, and in a table each row is one."""
    account = account or Account()
    for path in find_files(pattern):
        found = detect_format(path, format, encoding)
        if found in ("wikiextractor", "wikitext", "text") or (found is None and text is None):
            layout = {"wikiextractor": _wikiextractor, "wikitext": _wikitext}.get(
                found or "", _plain
            )
            account.add_layout(Layout(file=str(path), format=found or "text"))
            yield from _gather(layout(path, encoding), str(path))
        else:
            table = open_table(path, found, encoding, [text or "text"])
            yield from _from_table(table, text, header, account)


def _from_table(
    table: Table, column: str | None, header: bool | None, account: Account
) -> Iterator[Document]:
    if column is None and header is not False:
        column = first_present(_USUAL_NAMES, table.names)
    if column is None and len(table.names) > 1:
        raise InputError(
            f"{table.file} has the columns {listing(table.names)}. Choose the one that holds the "
            "documents with text=, by name or by position."
        )
    rows = text_rows(table, {"text": column or "0"}, header)
    account.add_layout(table.layout)
    is_extracted = table.layout.format in ("json", "jsonl") and {*table.names} >= _EXTRACTED_KEYS
    for (text,), file, line in rows:
        text = _unescaped(text) if is_extracted else text
        if text:
            yield from _gather(((line, each) for each in text.split("\n")), file)
        else:
            yield Document("", file, line, False)  # for the stage to account for


def _gather(lines: Iterable[tuple[int, str | None]], file: str) -> Iterator[Document]:
    paragraphs: list[str] = []
    characters, first_line, continued = 0, 0, False
    for number, line in chain(lines, [(0, None)]):
        if paragraphs and (line is None or characters >= PART_CHARACTERS):
            yield Document("\n".join(paragraphs), file, first_line, continued)
            paragraphs, characters, continued = [], 0, True
        if line is None:
            continued = False
        elif line := line.strip():
            first_line = first_line if paragraphs else number
            paragraphs.append(line)
            characters += len(line)


def _plain(path: Path, encoding: str | None) -> _Lines:
    for number, line in enumerate(read_lines(path, encoding), 1):
        yield number, line.strip() or None


def _wikiextractor(path: Path, encoding: str | None) -> _Lines:
    """`<doc ...>` to `</doc>`. It looks like XML but is not, and blank lines part paragraphs."""
    opened_at = None
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.startswith("<doc ") or line.rstrip() == "</doc>":
            opened_at = number if line.startswith("<doc ") else None
            yield number, None
        else:
            yield number, _unescaped(line)
    if opened_at is not None:
        raise InputError(
            f"{path}, line {opened_at:,}: this <doc> has no </doc>, so the file was cut short. "
            "Copy or extract it again, or close the article."
        )


def _unescaped(text: str) -> str:
    """WikiExtractor escapes these three alone."""
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _wikitext(path: Path, encoding: str | None) -> _Lines:
    """` = Title = ` between blank lines opens an article. Headings stay, without their marks."""
    previous = ""
    lines = pairwise(chain(read_lines(path, encoding), [""]))
    for number, (line, following) in enumerate(lines, 1):
        stands_alone = not previous.strip() and not following.strip()
        heading = _WIKITEXT_HEADING.fullmatch(line) if stands_alone and len(line) < 1_000 else None
        if heading and heading[1] == "= ":
            yield number, None
        yield number, heading[2] if heading else line
        previous = line
