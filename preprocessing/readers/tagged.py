"""Sentences with a tag for each word: CoNLL, CoNLL-U, or a table that has them as lists."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_SENTENCE_CHARACTERS
from heedful.preprocessing.readers.cells import cell_text
from heedful.preprocessing.readers.columns import (
    field_count,
    first_present,
    is_position,
    listing,
    locate,
)
from heedful.preprocessing.readers.delimited import read_delimited
from heedful.preprocessing.readers.excel import read_sheet
from heedful.preprocessing.readers.files import find_files, place
from heedful.preprocessing.readers.formats import (
    GRID_FORMATS,
    HEAD_ROWS,
    RECORD_FORMATS,
    detect_format,
)
from heedful.preprocessing.readers.grid import Rows, is_filled
from heedful.preprocessing.readers.lines import read_raw_lines
from heedful.preprocessing.readers.tables import Table, open_table

_CONLLU_COLUMNS = "ID FORM LEMMA UPOS XPOS FEATS HEAD DEPREL DEPS MISC".split()  # noqa: SIM905
USUAL_NAMES = {
    "word_column": ("tokens", "words", "token", "word"),
    "tag_column": ("ner_tags", "tags", "labels", "tag", "label", "upos", "pos_tags"),
}

_Columns = dict[str, str | None]
_Words = Iterator[tuple[int, list[str] | None]]  # a word and its tag, or None between sentences


class TaggedSentence(NamedTuple):
    words: list[str]  # as written, so a word may be empty or invisible
    tags: list[str]  # one for each word, or none at all where they were not asked for
    file: str
    lines: list[int]  # of each word

    @property
    def line(self) -> int:
        return self.lines[0]


def read_tagged(
    pattern: str,
    *,
    word_column: str | None = None,
    tag_column: str | None = None,
    with_tags: bool = True,
    format: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
) -> Iterator[TaggedSentence]:
    """Every sentence that has a word. `with_tags=False` reads the words alone, for prediction."""
    columns = {"word_column": word_column} | ({"tag_column": tag_column} if with_tags else {})
    for path in find_files(pattern):
        found = detect_format(path, format, encoding)
        if found in RECORD_FORMATS:
            yield from _from_lists(open_table(path, found, encoding), columns)
        elif found == "conllu":
            yield from _sentences(_conllu_words(path, encoding, columns), str(path))
        else:
            rows = _rows(path, found, encoding)
            yield from _sentences(_conll_words(rows, str(path), columns, header), str(path))


def _sentences(words: _Words, file: str) -> Iterator[TaggedSentence]:
    sentence, characters = TaggedSentence([], [], file, []), 0
    for line, cells in chain(words, [(0, None)]):
        if cells is None:
            if sentence.words:
                yield sentence
                sentence, characters = TaggedSentence([], [], file, []), 0
            continue
        word, *tag = cells
        if tag and not is_filled(tag):
            raise InputError(f"{place(file, line)}: the word {word[:40]!r} has no tag.")
        sentence.words.append(word)
        sentence.tags.extend(map(str.strip, tag))
        sentence.lines.append(line)
        characters += len(word) + 1
        if characters > MAX_SENTENCE_CHARACTERS:
            raise InputError(
                f"{place(file, sentence.line)}: the sentence that starts here is longer than the "
                f"limit of {MAX_SENTENCE_CHARACTERS:,} characters. Part sentences by blank lines."
            )


def _rows(path: Path, format: str | None, encoding: str | None) -> Rows:
    """Cells between tabs if the file has tabs, and else between spaces."""
    if format == "xlsx":
        yield from read_sheet(path)
    elif format in GRID_FORMATS and format != "tsv":
        yield from read_delimited(path, format, encoding)
    else:
        head = list(islice(filter(str.strip, read_raw_lines(path, encoding)), HEAD_ROWS))
        tabs = 2 * sum("\t" in line.strip() for line in head) >= len(head)
        separator = re.compile(r" *\t *" if tabs or format == "tsv" else r"[ \t]+")
        for number, line in enumerate(read_raw_lines(path, encoding), 1):
            yield number, separator.split(line.rstrip(" \t\r\n").lstrip(" "))


def _conll_words(rows: Rows, file: str, columns: _Columns, header: bool | None) -> _Words:
    rows = dropwhile(lambda row: not is_filled(row[1]), rows)
    head = list(islice(rows, 4 * HEAD_ROWS))
    filled = [(line, cells) for line, cells in head if is_filled(cells)]
    plain = [row for row in filled if not row[1][0].startswith(("#", "-DOCSTART-"))] or filled
    if not plain:
        return
    width = Counter(len(cells) for _, cells in plain).most_common(1)[0][0]
    first_line, names = next(row for row in plain if len(row[1]) == width)
    usual = {setting: first_present(USUAL_NAMES[setting], names) for setting in USUAL_NAMES}
    if header is None:
        named = any(column and not is_position(column) for column in columns.values())
        header = named or all(usual.values())
    if columns["word_column"] is None and width > 2 and all(c[0].isdigit() for _, c in plain):
        raise InputError(
            f"{place(file, first_line)}: the first column numbers the words. Found "
            f"{listing(names)}. Give word_column= and tag_column=, counted from 0."
        )
    width = max(width, len(columns))
    defaults = {"word_column": "0", "tag_column": str(width - 1)}
    names = names + [""] * (width - len(names))
    positions = [
        locate(key, given or (header and usual[key]) or defaults[key], names, file)
        for key, given in columns.items()
    ]
    between_sentences = True
    for line, cells in chain(head, rows):
        if not is_filled(cells) or cells[0] == "-DOCSTART-":
            between_sentences = True
            yield line, None
        elif (header and line <= first_line) or (between_sentences and _is_comment(cells, width)):
            continue
        elif len(cells) == width:
            between_sentences = False
            yield line, [cell_text(cells[at], "the cell", file, line) for at in positions]
        else:
            cause = "it has no tag" if len(cells) < width else "a separator stands in a word"
            raise InputError(
                f"{place(file, line)} has {field_count(cells)} where {width} are expected, so "
                f"{cause}. Found {listing(cells)}."
            )


def _is_comment(cells: list[str], width: int) -> bool:
    """`# O` is the word #, and `#tag O` a hashtag."""
    opens = cells[0].startswith("# ") or (cells[0] == "#" and len(cells) > 1)
    return opens and (len(cells) != width or cells[0] != "#" or "=" in cells[2:3])


def _conllu_words(path: Path, encoding: str | None, columns: _Columns) -> _Words:
    defaults = {"word_column": "FORM", "tag_column": "UPOS"}
    positions = [
        locate(setting, given or defaults[setting], _CONLLU_COLUMNS, str(path))
        for setting, given in columns.items()
    ]
    for number, line in enumerate(read_raw_lines(path, encoding), 1):
        cells = line.strip().split("\t")
        if not is_filled(cells):
            yield number, None
        elif cells[0].startswith("#"):
            continue
        elif len(cells) != len(_CONLLU_COLUMNS) or not re.fullmatch(r"\d+([-.]\d+)?", cells[0]):
            raise InputError(
                f"{path}, line {number:,} is not CoNLL-U, which has a word's number and 9 more "
                f"fields between tabs. Found {listing(cells)}. For other columns, add format=conll."
            )
        elif cells[0].isdigit():  # 1-2 spells out a contraction, and 1.1 is an elided word
            yield number, [cells[at] for at in positions]


def _from_lists(table: Table, columns: _Columns) -> Iterator[TaggedSentence]:
    chosen = {
        key: given or first_present(USUAL_NAMES[key], table.names) or USUAL_NAMES[key][0]
        for key, given in columns.items()
    }
    file = table.file
    for line, values in table.select(chosen, None):
        lists = [_as_list(*each, file, line) for each in zip(values, chosen.values(), strict=True)]
        if len(lists[0]) != len(lists[-1]):
            raise InputError(
                f"{place(file, line)} has {len(lists[0]):,} words and {len(lists[-1]):,} tags."
            )
        yield from _sentences(((line, list(cells)) for cells in zip(*lists, strict=True)), file)


def _as_list(value: Any, name: str, file: str, line: int) -> list[str]:
    if isinstance(value, list):
        return [cell_text(item, name, file, line) for item in value]
    return cell_text(value, name, file, line).split()
