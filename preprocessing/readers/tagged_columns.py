"""Where a file has its words and their tags, and whether a row is a word or a sentence."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, dropwhile, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import FileLayout
from heedful.preprocessing.readers.cells import printed_value
from heedful.preprocessing.readers.columns import (
    are_keys,
    asked,
    field_count,
    first_present,
    is_position,
    listing,
    locate,
    matches,
    spelled,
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
from heedful.preprocessing.readers.files import place
from heedful.preprocessing.readers.formats import (
    GRID_FORMATS,
    HEAD_ROWS,
    RECORD_FORMATS,
    detect_format,
)
from heedful.preprocessing.readers.grid import to_the_last
from heedful.preprocessing.readers.header import Rows, find_header, head_of, is_filled
from heedful.preprocessing.readers.tables import Table, open_table

USUAL_NAMES = {
    "word_column": ("tokens", "words", "token", "word"),
    "tag_column": ("ner_tags", "tags", "labels", "tag", "label", "upos", "pos_tags"),
}
_HEADER_NAMES = (*chain(*USUAL_NAMES.values()), "text", "sentence")
_TAG = re.compile(r"[^a-z]+|[A-Z][-_].+")  # as O, NOUN and B-person are, and names seldom
_SEVERAL = re.compile(r"\S[ ,]+\S|^\[.+]$")

_Columns = dict[str, str | None]


class Selection(NamedTuple):
    layout: FileLayout
    kept: list[str]  # the names of the values that follow those of the layout's columns
    rows: Iterator[tuple[int, list[Any]]]  # one with no values parts sentences
    has_lists: bool  # a row is a whole sentence


def select_tagged(
    path: Path,
    format: str | None,
    encoding: str | None,
    columns: _Columns,
    sentences: str | None,
    keep: Sequence[str],
    header: bool | None,
) -> Selection:
    """The rows of a file, in the `columns` of words and tags. None takes the usual one."""
    found = detect_format(path, format, encoding)
    if found in RECORD_FORMATS:
        return _from_records(open_table(path, found, encoding), columns, sentences, keep)
    if found == "conllu":
        return _from_conllu(path, encoding, columns, keep)
    layout, rows = _rows(path, found, encoding, _named(*columns.values(), sentences))
    return _from_rows(layout, rows, columns, sentences, keep, header)


def _from_records(
    table: Table, columns: _Columns, sentences: str | None, keep: Sequence[str]
) -> Selection:
    chosen = {
        key: given or first_present(USUAL_NAMES[key], table.names) or USUAL_NAMES[key][0]
        for key, given in columns.items()
    }
    if not table.names:
        return Selection(table.layout, [], iter(()), True)
    is_raw = matches("text", table.names) and not matches(chosen["word_column"], table.names)
    if is_raw and columns["word_column"] is None:
        raise InputError(
            f"{table.file} has no column of words. Found {listing(table.names)}. Name it with "
            "word_column=, or for spans of characters give text= and spans=."
        )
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
    return Selection(table.layout, table.kept, rows, "sentence_column" not in chosen)


def _from_conllu(
    path: Path, encoding: str | None, columns: _Columns, keep: Sequence[str]
) -> Selection:
    defaults = {"word_column": "FORM", "tag_column": "UPOS"}
    chosen = {setting: given or defaults[setting] for setting, given in columns.items()}
    positions = [locate(*column, CONLLU_COLUMNS, str(path)) for column in asked(chosen, keep)]
    names = [CONLLU_COLUMNS[at] for at in positions]
    layout = FileLayout(
        file=str(path),
        format="conllu",
        columns=dict(zip(chosen, names, strict=False)),
        found=listing(CONLLU_COLUMNS),
    )
    rows = (
        (n, cells and [cells[at] for at in positions]) for n, cells in read_conllu(path, encoding)
    )
    return Selection(layout, names[len(chosen) :], rows, False)


def _named(*columns: str | None) -> list[str]:
    return [column for column in columns if column and not is_position(column)]


def _rows(
    path: Path, format: str | None, encoding: str | None, names: list[str]
) -> tuple[FileLayout, Rows]:
    if format == "xlsx":
        rows = read_sheet(path, names)
    elif format in GRID_FORMATS and format != "tsv":
        format, rows = read_delimited(path, format, encoding, names)
    else:
        format, rows = "tsv" if format == "tsv" else "conll", read_conll(path, format, encoding)
    return FileLayout(file=str(path), format=format), rows


def _from_rows(
    layout: FileLayout,
    rows: Rows,
    columns: _Columns,
    sentences: str | None,
    keep: Sequence[str],
    header: bool | None,
) -> Selection:
    file, rows = layout.file, dropwhile(lambda row: not is_filled(row[1]), to_the_last(rows))
    head = list(islice(rows, 4 * HEAD_ROWS))
    filled = [(line, cells) for line, cells in head if is_filled(cells)]
    plain = [row for row in filled if not row[1][0].startswith(("#", "-DOCSTART-"))] or filled
    if not plain:
        return Selection(layout, [], iter(()), False)
    width = Counter(len(cells) for _, cells in plain).most_common(1)[0][0]
    first_line, names = next(row for row in plain if len(row[1]) == width)
    if header is not False and layout.format != "conll":  # a table may have a title
        wanted = [_named(columns.get(setting)) or usual for setting, usual in USUAL_NAMES.items()]
        candidates = [row for row in head_of(head) if len(row[1]) == width]
        first_line, names = find_header(candidates, wanted) or (first_line, names)
    has_breaks = not all(
        is_filled(cells) for line, cells in head if first_line < line < plain[-1][0]
    )
    if sentences and has_breaks and not is_position(sentences) and not matches(sentences, names):
        sentences = None  # plain CoNLL beside a table, or for a model that was trained on one
    columns = columns | ({"sentence_column": sentences} if sentences else {})
    usual = {setting: first_present(USUAL_NAMES[setting], names) for setting in USUAL_NAMES}
    if header is None:
        tags = {cells[-1] for line, cells in plain if line > first_line}
        header = bool(_named(*columns.values(), *keep)) or _has_usual_names(names, tags, layout)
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
    titles = spelled(positions, names, header)
    layout = replace(layout, columns=dict(zip(chosen, titles, strict=False)), found=listing(names))
    if len(set(positions[: len(chosen)])) < len(chosen):
        raise InputError(
            f"{file}: {'=, '.join(chosen)}= each need a column of their own. Found {layout.found}."
        )

    listed = positions[: 1 + ("tag_column" in columns)]
    are_lists = [all(_SEVERAL.search(row[at]) for at in listed) for row in body if row[listed[0]]]
    one_will_do = len(listed) == 2 and not has_breaks  # a word may hold a space, and a tag hardly
    has_lists = sum(are_lists) > (0 if one_will_do else len(are_lists) / 2) and not sentences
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
                if cells[0].startswith("##") and len(cells) == width:
                    layout.revise("## opens a comment")
                continue
            if len(cells) == 1 < width and len(again := respaced(cells[0], tags)) == width:
                cells = again
            if len(cells) != width:
                raise _uneven(place(file, line), cells, width)
            between_sentences = False
            yield line, [cells[at] for at in positions]

    return Selection(layout, titles[len(chosen) :], selected(), has_lists)


def _uneven(where: str, cells: list[str], width: int) -> InputError:
    cause = "it has no tag" if len(cells) < width else "a separator stands in a word"
    maybe_csv = len(cells) == 1 and re.search(".[,;].", cells[0])
    advice = " For commas or semicolons, add format=csv." if maybe_csv else ""
    return InputError(
        f"{where} has {field_count(cells)} where {width} are expected, so {cause}. "
        f"Found {listing(cells)}.{advice}"
    )


def _has_usual_names(cells: list[str], tags: set[str], layout: FileLayout) -> bool:
    """For words and tags. One will do, as in token,ner, where the last cell is not a tag."""
    if find_header([(1, cells)], list(USUAL_NAMES.values())):
        return True
    if layout.format == "conll":
        return False
    if len(cells) == 1:
        return bool(first_present(USUAL_NAMES["word_column"], cells))
    is_tag = not tags or cells[-1] in tags or _TAG.fullmatch(cells[-1])
    return not is_tag and bool(first_present(_HEADER_NAMES, cells))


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
