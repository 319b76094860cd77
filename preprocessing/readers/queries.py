"""Input to predict on: a task's usual files without their labels, or plain lines."""

import logging
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_SENTENCE_CHARACTERS
from heedful.preprocessing.readers.cells import cell_text
from heedful.preprocessing.readers.columns import first_present, has_all, is_position, listing
from heedful.preprocessing.readers.delimited import (
    first_lines,
    guess_format,
    parsed,
    separated_by_header,
)
from heedful.preprocessing.readers.files import extension, place
from heedful.preprocessing.readers.formats import TABLE_FORMATS, detect_format
from heedful.preprocessing.readers.header import Row
from heedful.preprocessing.readers.lines import read_lines
from heedful.preprocessing.readers.squad import Question, read_questions
from heedful.preprocessing.readers.tables import Table, open_table
from heedful.preprocessing.readers.tagged import read_tagged
from heedful.preprocessing.readers.tagged_columns import USUAL_NAMES

log = logging.getLogger(__name__)

_TEXT_NAMES = ("text", "sentence", "sentence1")
_PAIR_NAMES = ("text_pair", "sentence2")
_CONLL_EXTENSIONS = (".conll", ".bio", ".iob", ".iob2")
_MOST_CONLL_COLUMNS = 30


class Query(NamedTuple):
    texts: list[str]  # one, a pair, a question and its context, or the words of a sentence
    where: str = ""  # for a message; with none, a text is cut without a warning
    id: str = ""
    is_split: bool = False  # to a tagger, `texts` are words
    kept: dict[str, Any] | None = None  # the columns of `keep=`
    is_null: bool = False  # the input has no value where a text is ""

    @property
    def is_blank(self) -> bool:
        return not all(map(str.strip, self.texts))


@dataclass(frozen=True, kw_only=True)
class QuerySource:
    path: Path | None  # None is standard input, as plain lines
    format: str | None = None
    header: bool | None = None
    encoding: str | None = None
    text: str | None = None
    text_pair: str | None = None
    word_column: str | None = None
    sentence_column: str | None = None
    keep: tuple[str, ...] = ()
    inherited: bool = False  # the columns are a model's, and the usual names will do as well
    exact: bool = False  # a CSV cell is read as one with spans is

    def or_columns_of(self, settings: Mapping[str, Any]) -> "QuerySource":
        """Unless columns are given, those that a model's data had."""
        if self.text or self.word_column:
            return self
        keys = ("header", "text", "text_pair", "word_column", "sentence_column")
        stored: dict[str, Any] = {
            key: settings.get(key) for key in keys if getattr(self, key) is None
        }
        return replace(self, inherited=True, **stored)

    def head(self) -> list[str]:
        assert self.path is not None
        return [line[:MAX_SENTENCE_CHARACTERS] for line in first_lines(self.path, self.encoding)]

    def layout(self, guess: Callable[[], str]) -> str:
        """The format, by `guess` where neither `format=` nor the file settles it."""
        if self.path is None:
            return "text"
        found = detect_format(self.path, self.format, self.encoding) or guess()
        return found if found in (*TABLE_FORMATS, "conll", "conllu", "sgml") else "text"

    def lines(self) -> Iterator[tuple[int, str, str]]:
        if self.keep:
            raise InputError(
                f"keep= takes columns of a table, and {self.path or 'standard input'} is read as "
                "plain lines. If it is a table, name its format, as in format=tsv."
            )
        for number, line in enumerate(read_lines(self.path, self.encoding), 1):
            yield number, line, place(self.path or "Standard input", number)


def read_texts(source: QuerySource, pairs: bool | None) -> Iterator[Query]:
    """Texts or pairs; with `pairs=None`, whichever there are. In a line, a tab parts a pair."""
    layout = source.layout(lambda: _guess_texts(source))
    if layout != "text":
        try:
            yield from _from_table(source, layout, pairs)
        except InputError as error:
            if "format=text" in str(error) or source.layout(lambda: "text") not in ("text", "sgml"):
                raise
            raise InputError(f"{error} For plain lines, add format=text.") from None
        return
    for _, line, where in source.lines():
        texts = [line] if pairs is False else line.split("\t")
        if pairs and not line.strip():
            texts = ["", ""]
        if len(texts) > 2 or (pairs and len(texts) < 2):
            raise InputError(
                f"{where} has {len(texts) - 1} tabs, and a pair is two texts with one tab between "
                "them. For a table, name its columns with text= and text_pair=."
            )
        yield Query(texts, where)


def read_asked(source: QuerySource) -> Iterator[Query]:
    """Questions with their contexts. A line is a question, a tab and its context."""
    if (questions := questions_in(source)) is not None:
        for each in questions:
            where = place(each.file, each.line)
            yield Query([each.question, each.context], where, each.id, kept=each.kept)
        return
    for number, line, where in source.lines():
        question, tab, context = line.partition("\t")
        if line.strip() and not tab:
            raise InputError(
                f"{where} has no context. Give a question, a tab and its context on each line, or "
                'JSON Lines as in {"question": "...", "context": "..."}.'
            )
        yield Query([question, context], where, str(number))


def questions_in(source: QuerySource) -> Iterator[Question] | None:
    """None for plain lines."""
    layout = source.layout(lambda: _with_header(source, ["question", "context"]) or "text")
    if layout == "text":
        return None
    return read_questions(
        str(source.path),
        with_answers=False,
        keep=source.keep,
        format=layout,
        encoding=source.encoding,
    )


def read_sentences(source: QuerySource, tags: Collection[str]) -> Iterator[Query]:
    """Raw text, or the words of a tagged file. The model's `tags` help to tell the two apart."""
    if source.path is not None and source.format is None and extension(source.path) == ".ann":
        return  # BRAT's entities, beside the text that is to be tagged
    layout = source.layout(lambda: _guess_sentences(source, tags))
    if layout in TABLE_FORMATS and source.path is not None:
        names = open_table(source.path, layout, source.encoding, [source.text]).names
        words = [source.word_column or "", *USUAL_NAMES["word_column"]]
        raw = source.text or (first_present(_TEXT_NAMES, names) and not first_present(words, names))
    else:
        raw = layout == "text"
    if raw:
        yield from read_texts(replace(source, format=layout, text_pair=None), pairs=False)
        return
    for sentence in read_tagged(
        str(source.path),
        word_column=source.word_column,
        sentence_column=source.sentence_column,
        with_tags=False,
        keep=source.keep,
        format=layout,
        header=source.header,
        encoding=source.encoding,
    ):
        where = place(sentence.file, sentence.line)
        yield Query(sentence.words, where, is_split=True, kept=sentence.kept)


def _guess_texts(source: QuerySource, *more_names: str) -> str:
    columns = [column for column in (source.text, source.text_pair) if column is not None]
    if columns and all(map(is_position, columns)):
        wider = [line.count("\t") >= len(columns) for line in source.head()]
        return "tsv" if any(wider) and all(wider) else "text"
    names = (*columns[:1], *_TEXT_NAMES, *more_names)
    return _with_header(source, *([name] for name in names)) or "text"


def _guess_sentences(source: QuerySource, tags: Collection[str]) -> str:
    assert source.path is not None
    rows = [line.split() for line in source.head()]
    tagged = sum(len(row) > 1 and not set(row[1:]).isdisjoint(tags) for row in rows)
    widths = {len(row) for row in rows if row[0][0] != "#"}
    even = len(widths) <= 2 and max(widths, default=0) <= _MOST_CONLL_COLUMNS  # prose has any
    if extension(source.path) in _CONLL_EXTENSIONS or (even and 2 * tagged > len(rows)):
        return "conll"
    return _guess_texts(source, source.word_column or "tokens")


def _with_header(source: QuerySource, *choices: list[str]) -> str | None:
    """The format of a file whose header names one set of columns, and that is no prose."""
    assert source.path is not None
    lines = source.head()
    told = source.header or (source.text is not None and not source.inherited)
    for names in choices:
        found = separated_by_header(lines, names)
        if found and (told or _is_table(lines, names, *found)):
            return guess_format(source.path, lines, names)
    return None


def _is_table(lines: list[str], names: list[str], separator: str, header: Row) -> bool:
    """Prose may hold such a line too. A table's rows are as wide as its header."""
    number, cells = header
    line = lines[number - 1]
    wide = [len(row) >= len(cells) for at, row in parsed(lines, separator) if at > number]
    if number > 1 and (len(cells) == 1 or (number > 2 and (len(wide) < 2 or not all(wide)))):
        return False  # it would be a header below a title, which takes more
    is_tight = len(cells) > 1 and not re.search("[,;] ", line)
    if is_tight and (any(wide) or not wide):
        return True
    if cells == names if len(cells) == 1 else wide and all(wide):
        log.warning(
            f"The line {line[:60]!r} is read as a header. For plain lines, add format=text."
        )
        return True
    if is_tight or len(cells) == 1:
        log.warning(
            f"The line {line[:60]!r} is read as a text. If it is a header, add header=true."
        )
    return False


def _from_table(source: QuerySource, layout: str, pairs: bool | None) -> Iterator[Query]:
    assert source.path is not None
    names = source.text, source.text_pair
    table = open_table(
        source.path, layout, source.encoding, names, every_row=True, exact=source.exact
    )
    if not table.names:
        return
    columns = {"text": "text"} if layout == "fasttext" else _text_columns(source, table, pairs)
    for line, values in table.select(columns, source.header, source.keep):
        # As written, with any outer spaces, because offsets count the characters of the input.
        texts = [cell_text(value, "the text", table.file, line) for value in values[: len(columns)]]
        kept = dict(zip(table.kept, values[len(columns) :], strict=True))
        is_null = None in values[: len(columns)]
        yield Query(texts, place(table.file, line), kept=kept, is_null=is_null)


def _text_columns(source: QuerySource, table: Table, pairs: bool | None) -> dict[str, str]:
    given = {"text": source.text, "text_pair": source.text_pair}
    columns = {setting: column for setting, column in given.items() if column is not None}
    if source.text is not None:
        if all(map(is_position, columns.values())):
            if len(table.names) == len(columns) <= max(map(int, columns.values())):
                order = sorted(columns.values(), key=int)  # the table has lost its other columns
                return {setting: str(order.index(column)) for setting, column in columns.items()}
            return columns
        if has_all(columns.values(), table.names):
            return columns
    if source.inherited or source.text is None:
        table.has_columns([_TEXT_NAMES])
    text, pair = first_present(_TEXT_NAMES, table.names), first_present(_PAIR_NAMES, table.names)
    if text and pairs in (None, bool(pair)) and (source.inherited or source.text is None):
        return {"text": text} | ({"text_pair": pair} if pair else {})
    if source.text is not None:
        return columns  # the header may stand further down, and if not, `select` has the message
    raise InputError(
        f"Name the column of {table.file} to read with text=, and the second of a pair with "
        f"text_pair=. Found {listing(table.names)}. For plain lines, add format=text."
    )
