"""Sentences with a tag for each word: a word on each row, as in CoNLL, or a sentence on each."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, dropwhile, groupby, islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_SENTENCE_CHARACTERS
from heedful.preprocessing.readers.account import Account, Layout
from heedful.preprocessing.readers.cells import cell_text, printed_value
from heedful.preprocessing.readers.columns import (
    are_keys,
    asked,
    field_count,
    first_present,
    is_position,
    listing,
    locate,
    matches,
)
from heedful.preprocessing.readers.conll import (
    CONLLU_COLUMNS,
    is_comment,
    read_conll,
    read_conllu,
    respaced,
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
from heedful.preprocessing.readers.grid import Rows, is_filled, to_the_last
from heedful.preprocessing.readers.tables import Table, open_table

USUAL_NAMES = {
    "word_column": ("tokens", "words", "token", "word"),
    "tag_column": ("ner_tags", "tags", "labels", "tag", "label", "upos", "pos_tags"),
}
_HEADER_NAMES = (*chain(*USUAL_NAMES.values()), "text", "sentence")
_TAG = re.compile(r"[^a-z]+|[A-Z][-_].+")  # as O, NOUN and B-person are, and names seldom
_NEVER_EMPTY = ("UPOS", "XPOS", "HEAD", "DEPREL")  # so that CoNLL-U's _ means "not annotated"
_TITLE_ROWS = 10

_Columns = dict[str, str | None]


class TaggedSentence(NamedTuple):
    words: list[str]  # as written, so a word may be empty or invisible
    tags: list[str]  # one for each word, or none at all where they were not asked for
    file: str
    lines: list[int]  # of each word
    kept: dict[str, Any]  # the columns of `keep`, on its first row

    @property
    def line(self) -> int:
        return self.lines[0]


class _Selection(NamedTuple):
    layout: Layout
    kept: list[str]  # the names of the values that follow those of the layout's columns
    rows: Iterator[tuple[int, list[Any]]]  # one with no values parts sentences
    has_lists: bool  # a row is a whole sentence


def read_tagged(
    pattern: str,
    *,
    word_column: str | None = None,
    tag_column: str | None = None,
    sentence_column: str | None = None,
    with_tags: bool = True,
    keep: Sequence[str] = (),
    format: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    account: Account | None = None,
) -> Iterator[TaggedSentence]:
    """Every sentence that has a word. One that is not annotated is dropped.

    `with_tags=False` is for prediction. It reads the words alone, and gives rows with none too.
    """
    account = account or Account()
    columns = {"word_column": word_column} | ({"tag_column": tag_column} if with_tags else {})
    for path in find_files(pattern):
        found = detect_format(path, format, encoding)
        if found in RECORD_FORMATS:
            table = open_table(path, found, encoding)
            selection = _from_records(table, columns, sentence_column, keep)
        elif found == "conllu":
            selection = _from_conllu(path, encoding, columns, keep)
        else:
            layout, rows = _rows(path, found, encoding, _named(*columns.values(), sentence_column))
            selection = _from_rows(layout, rows, columns, sentence_column, keep, header)
        account.add_layout(selection.layout)
        tags = selection.layout.columns.get("tag_column")
        for sentence in (_row_by_row if selection.has_lists else _word_by_word)(selection):
            has_gaps = found == "conllu" and tags in _NEVER_EMPTY and "_" in sentence.tags
            if has_gaps or (with_tags and sentence.words and not sentence.tags):
                account.drop("no_label", sentence.file, sentence.line, words=sentence.words)
            elif sentence.words or not with_tags:
                yield sentence


def _word_by_word(selection: _Selection) -> Iterator[TaggedSentence]:
    file, settings = selection.layout.file, list(selection.layout.columns)
    sentence, characters, number = None, 0, ""
    for line, values in chain(selection.rows, [(0, [])]):
        cells = {s: cell_text(v, s, file, line) for s, v in zip(settings, values, strict=False)}
        earlier, number = number, cells.get("sentence_column", "").strip() or number
        is_break = not values and (not line or "sentence_column" not in settings)
        if sentence is not None and (is_break or number != earlier):
            yield sentence
            sentence, characters = None, 0
        if not values:
            continue
        if sentence is None:
            kept = dict(zip(selection.kept, values[len(settings) :], strict=True))
            sentence = TaggedSentence([], [], file, [], kept)
        _add_word(sentence, cells["word_column"], cells.get("tag_column"), line)
        characters += len(cells["word_column"]) + 1
        if characters > MAX_SENTENCE_CHARACTERS:
            raise _too_long(sentence, "Part sentences by blank lines, or with sentence_column=.")


def _row_by_row(selection: _Selection) -> Iterator[TaggedSentence]:
    file, settings = selection.layout.file, list(selection.layout.columns)
    for line, values in selection.rows:
        values = values or [""] * (len(settings) + len(selection.kept))
        words = _items(values[0], "word_column", file, line)
        tags: Sequence[str | None] = [None] * len(words)
        if "tag_column" in settings:
            tags = _items(values[1], "tag_column", file, line)
            if len(tags) != len(words) and isinstance(values[1], str):
                tags = [tag for part in tags for tag in (part or "").split(",")]
        if tags and len(words) != len(tags):
            raise InputError(
                f"{place(file, line)} has {len(words):,} words and {len(tags):,} tags."
            )
        kept = dict(zip(selection.kept, values[len(settings) :], strict=True))
        sentence = TaggedSentence([], [], file, [] if words else [line], kept)
        for word, tag in zip_longest(words, tags):
            _add_word(sentence, word, tag, line)
        if sum(map(len, words)) + len(words) > MAX_SENTENCE_CHARACTERS:
            raise _too_long(sentence, "Divide it among several rows.")
        yield sentence


def _add_word(sentence: TaggedSentence, word: str, tag: str | None, line: int) -> None:
    if tag is not None:
        if not tag.strip():
            raise InputError(f"{place(sentence.file, line)}: the word {word[:40]!r} has no tag.")
        sentence.tags.append(tag.strip())
    sentence.words.append(word)
    sentence.lines.append(line)


def _too_long(sentence: TaggedSentence, advice: str) -> InputError:
    return InputError(
        f"{place(sentence.file, sentence.line)}: the sentence that starts here is longer than the "
        f"limit of {MAX_SENTENCE_CHARACTERS:,} characters. {advice}"
    )


def _items(value: Any, setting: str, file: str, line: int) -> list[str]:
    """From a list, a printed list, or a text with spaces between its items."""
    if not isinstance(value, list):
        text = cell_text(value, setting, file, line)
        value = printed_value(text)
        opens_list = re.match(r"""\s*"?\[([]'"]|\S*,)""", text) and text.rstrip(' "').endswith("]")
        if opens_list and value is None:
            raise InputError(f"{place(file, line)}: {setting} holds a list that is not whole.")
        if not isinstance(value, list) or not (opens_list or setting == "tag_column"):
            return text.split()  # "[laughs]" is a word
    if any(isinstance(item, list | dict) for item in value):
        raise InputError(
            f"{place(file, line)}: {setting} holds spans, and a tag for each word is needed. "
            "Export the data as CoNLL, or as a list of words and a list of tags."
        )
    return [cell_text(item, setting, file, line) for item in value]


def _from_records(
    table: Table, columns: _Columns, sentences: str | None, keep: Sequence[str]
) -> _Selection:
    chosen = {
        key: given or first_present(USUAL_NAMES[key], table.names) or USUAL_NAMES[key][0]
        for key, given in columns.items()
    }
    if not table.names:
        return _Selection(table.layout, [], iter(()), True)
    words = table.sample(locate("word_column", chosen["word_column"], table.names, table.file))
    has_lists = any(len(text.split()) > 1 for text in words) and sentences is None
    has_lists |= all(isinstance(printed_value(text), list) for text in words)
    if sentences is not None and not has_lists:
        chosen["sentence_column"] = sentences
    elif not has_lists:
        _require_no_sentence_numbers(
            table.file, table.names, map(table.sample, range(len(table.names)))
        )
    rows = table.select(chosen, None, keep)
    return _Selection(table.layout, table.kept, rows, "sentence_column" not in chosen)


def _from_conllu(
    path: Path, encoding: str | None, columns: _Columns, keep: Sequence[str]
) -> _Selection:
    defaults = {"word_column": "FORM", "tag_column": "UPOS"}
    chosen = {setting: given or defaults[setting] for setting, given in columns.items()}
    positions = [locate(*column, CONLLU_COLUMNS, str(path)) for column in asked(chosen, keep)]
    names = [CONLLU_COLUMNS[at] for at in positions]
    layout = Layout(
        file=str(path),
        format="conllu",
        columns=dict(zip(chosen, names, strict=False)),
        found=listing(CONLLU_COLUMNS),
    )
    rows = (
        (n, cells and [cells[at] for at in positions]) for n, cells in read_conllu(path, encoding)
    )
    return _Selection(layout, names[len(chosen) :], rows, False)


def _named(*columns: str | None) -> list[str]:
    return [column for column in columns if column and not is_position(column)]


def _rows(
    path: Path, format: str | None, encoding: str | None, names: list[str]
) -> tuple[Layout, Rows]:
    if format == "xlsx":
        rows = read_sheet(path, names)
    elif format in GRID_FORMATS and format != "tsv":
        format, rows = read_delimited(path, format, encoding, names)
    else:
        format, rows = "tsv" if format == "tsv" else "conll", read_conll(path, format, encoding)
    return Layout(file=str(path), format=format), rows


def _from_rows(
    layout: Layout,
    rows: Rows,
    columns: _Columns,
    sentences: str | None,
    keep: Sequence[str],
    header: bool | None,
) -> _Selection:
    file, rows = layout.file, dropwhile(lambda row: not is_filled(row[1]), to_the_last(rows))
    head = list(islice(rows, 4 * HEAD_ROWS))
    filled = [(line, cells) for line, cells in head if is_filled(cells)]
    plain = [row for row in filled if not row[1][0].startswith(("#", "-DOCSTART-"))] or filled
    if not plain:
        return _Selection(layout, [], iter(()), False)
    width = Counter(len(cells) for _, cells in plain).most_common(1)[0][0]
    first_line, names = next(row for row in plain if len(row[1]) == width)
    if header is not False and layout.format != "conll":  # a table may have a title
        headers = (row for row in filled[:_TITLE_ROWS] if _is_header(row[1], columns, width))
        first_line, names = next(headers, (first_line, names))
    has_breaks = not all(
        is_filled(cells) for line, cells in head if first_line < line < plain[-1][0]
    )
    if sentences and has_breaks and not is_position(sentences) and not matches(sentences, names):
        sentences = None  # plain CoNLL beside a table, or for a model that was trained on one
    columns = columns | ({"sentence_column": sentences} if sentences else {})
    usual = {setting: first_present(USUAL_NAMES[setting], names) for setting in USUAL_NAMES}
    if header is None:
        header = bool(_named(*columns.values(), *keep)) or all(usual.values())
        # One usual name will do, as in token,ner, if the row's last cell is no tag of the others.
        if not header and width > 1 and first_present(_HEADER_NAMES, names):
            later = [cells[-1] for line, cells in plain if line > first_line]
            header = bool(later) and names[-1] not in later and not _TAG.fullmatch(names[-1])
    width = max(width, 1 + ("tag_column" in columns))
    body = [cells for line, cells in plain if len(cells) == width and line >= first_line + header]
    is_first = columns["word_column"] is None and not (header and usual["word_column"])
    if is_first and width > 2 and body and all(cells[0].isdigit() for cells in body):
        raise InputError(
            f"{place(file, first_line)}: the first column numbers the words or the sentences. "
            f"Found {listing(names)}. Give word_column= and tag_column=, counted from 0, and "
            "sentence_column= if no blank lines part the sentences."
        )
    defaults = {"word_column": "0", "tag_column": str(width - 1)}
    names = names + [""] * (width - len(names))
    chosen = {
        key: given or (header and usual[key]) or defaults[key] for key, given in columns.items()
    }
    positions = [locate(*column, names, file) for column in asked(chosen, keep)]
    spelled = [(header and names[at].strip()) or str(at) for at in positions]
    layout = replace(layout, columns=dict(zip(chosen, spelled, strict=False)), found=listing(names))
    if len(set(positions[: len(chosen)])) < len(chosen):
        raise InputError(
            f"{file}: {'=, '.join(chosen)}= each need a column of their own. Found {layout.found}."
        )

    listed = positions[: 1 + ("tag_column" in columns)]
    several = sum(all(re.search(r"\S[ ,]+\S|^\[.+]$", row[at]) for at in listed) for row in body)
    one_will_do = len(listed) == 2 and not has_breaks  # a word may hold a space, and a tag hardly
    has_lists = several > (0 if one_will_do else len(body) / 2) and not sentences
    if not (has_lists or has_breaks or sentences):
        spare = [at for at in range(width) if at not in listed]
        _require_no_sentence_numbers(file, names, ([row[at] for row in body] for at in spare))
    tags = {cells[-1] for cells in body}

    def selected() -> Rows:
        between_sentences = True
        for line, cells in chain(head, rows):
            if header and (line <= first_line or (cells == names and width > 1)):
                continue
            if not is_filled(cells) or cells[0] == "-DOCSTART-":
                between_sentences = True
                yield line, []
                continue
            if between_sentences and not has_lists and is_comment(cells, width, tags):
                continue
            if len(cells) == 1 < width and len(again := respaced(cells[0], tags)) == width:
                cells = again
            if len(cells) != width:
                cause = "it has no tag" if len(cells) < width else "a separator stands in a word"
                maybe_csv = len(cells) == 1 and bool(re.search(".[,;].", cells[0]))
                raise InputError(
                    f"{place(file, line)} has {field_count(cells)} where {width} are expected, so "
                    f"{cause}. Found {listing(cells)}."
                    + " For commas or semicolons, add format=csv."
                    * maybe_csv
                )
            between_sentences = False
            yield line, [cells[at] for at in positions]

    return _Selection(layout, spelled[len(chosen) :], selected(), has_lists)


def _is_header(cells: list[str], columns: _Columns, width: int) -> bool:
    choices = (_named(columns.get(setting)) or usual for setting, usual in USUAL_NAMES.items())
    return len(cells) == width and all(first_present(names, cells) for names in choices)


def _require_no_sentence_numbers(file: str, names: list[str], columns: Iterable[list[str]]) -> None:
    """Where nothing else parts the sentences, a column with a key for each run of rows does."""
    for cells in columns:
        runs = [key for key, _ in groupby(filter(None, map(str.strip, cells)))]
        are_numbers = are_keys([key.replace(" ", "") for key in runs])
        if are_numbers and 1 < len(runs) == len(set(runs)) <= len(cells) * 2 / 3:
            raise InputError(
                f"{file} has a word on each row, and nothing parts its sentences. Found "
                f"{listing(names)}. Name the column that numbers them with sentence_column=."
            )
