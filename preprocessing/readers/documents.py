"""Documents for pretraining: plain text, WikiExtractor output, WikiText, or a table's column."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import unescape

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import FileLayout
from heedful.preprocessing.readers.columns import first_present, listing
from heedful.preprocessing.readers.formats import detect_format
from heedful.preprocessing.readers.lines import Stretch, read_lines
from heedful.preprocessing.readers.tables import (
    Table,
    has_a_row_on_each_line,
    narrow,
    open_table,
    text_rows,
)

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


@dataclass(frozen=True, kw_only=True)
class DocumentReader:
    """Of one file at a time. Its end ends a document, and in a table each row is one."""

    text: str | None = None
    format: str | None = None
    header: bool | None = None
    encoding: str | None = None

    def open(
        self, files: Sequence[Path], stretches: Sequence[Stretch], earlier: Sequence[FileLayout]
    ) -> tuple[FileLayout, Iterator[Document]]:
        (path,), (stretch,) = files, stretches
        found = self._format_of(path)
        if found and found in _PROSE:
            lines = _PROSE[found](path, self.encoding, stretch)
            documents = _gather(lines, str(path), continued=stretch.starts_in_document)
            return FileLayout(file=str(path), format=found), documents
        table = open_table(path, found, self.encoding, [self.text or "text"])
        narrow(table, self.encoding, stretch)
        return _from_table(table, self.text, self.header)

    def has_lines(self, files: Sequence[Path]) -> bool:
        """Whether their format can be read from a later line on."""
        found, columns = self._format_of(files[0]), [self.text or "text"]
        return found in _PROSE or has_a_row_on_each_line(files[0], found, self.encoding, columns)

    def first_opening(self, path: Path, stretch: Stretch) -> int | None:
        """The number of an early line at which no record is open, if the stretch has one."""
        if (found := self._format_of(path) or "") not in _PROSE:
            return stretch.first
        # A heading is told by its neighbours, which the lines at the ends lack.
        ends = (stretch.first, stretch.last)
        lines = _PROSE[found](path, self.encoding, stretch)
        return next((number for number, line in lines if line is None and number not in ends), None)

    def _format_of(self, path: Path) -> str | None:
        found = detect_format(path, self.format, self.encoding)
        return "text" if found is None and self.text is None else found


def _from_table(
    table: Table, column: str | None, header: bool | None
) -> tuple[FileLayout, Iterator[Document]]:
    if column is None and header is not False:
        column = first_present(_USUAL_NAMES, table.names)
    if column is None and len(table.names) > 1:
        raise InputError(
            f"{table.file} has the columns {listing(table.names)}. Choose the one that holds the "
            "documents with text=, by name or by position."
        )
    rows = text_rows(table, {"text": column or "0"}, header)
    is_extracted = table.layout.format in ("json", "jsonl") and {*table.names} >= _EXTRACTED_KEYS

    def documents() -> Iterator[Document]:
        for (text,), file, line in rows:
            text = unescape(text) if is_extracted else text
            if text:
                yield from _gather(((line, each) for each in text.split("\n")), file)
            else:
                yield Document("", file, line, False)  # for the stage to account for

    return table.layout, documents()


def _gather(
    lines: Iterable[tuple[int, str | None]], file: str, *, continued: bool = False
) -> Iterator[Document]:
    paragraphs: list[str] = []
    characters = first_line = 0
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


def _plain(path: Path, encoding: str | None, stretch: Stretch) -> _Lines:
    for number, line in enumerate(read_lines(path, encoding, stretch), stretch.first):
        yield number, line.strip() or None


def _wikiextractor(path: Path, encoding: str | None, stretch: Stretch) -> _Lines:
    """`<doc ...>` to `</doc>`. It looks like XML but is not, and blank lines part paragraphs."""
    opened_at = None
    for number, line in enumerate(read_lines(path, encoding, stretch), stretch.first):
        if line.startswith("<doc ") or line.rstrip() == "</doc>":
            opened_at = number if line.startswith("<doc ") else None
            yield number, None
        else:
            yield number, unescape(line)  # WikiExtractor escapes &, < and > alone
    if opened_at is not None and stretch.last is None:
        raise InputError(
            f"{path}, line {opened_at:,}: this <doc> has no </doc>, so the file was cut short. "
            "Copy or extract it again, or close the article."
        )


def _wikitext(path: Path, encoding: str | None, stretch: Stretch) -> _Lines:
    """` = Title = ` between blank lines opens an article. Headings stay, without their marks."""
    previous = ""
    lines = pairwise(chain(read_lines(path, encoding, stretch), [""]))
    for number, (line, following) in enumerate(lines, stretch.first):
        stands_alone = not previous.strip() and not following.strip()
        heading = _WIKITEXT_HEADING.fullmatch(line) if stands_alone and len(line) < 1_000 else None
        if heading and heading[1] == "= ":
            yield number, None
        yield number, heading[2] if heading else line
        previous = line


_PROSE = {"text": _plain, "wikiextractor": _wikiextractor, "wikitext": _wikitext}
