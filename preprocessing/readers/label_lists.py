"""Texts with any number of labels each: in a list, or in a cell with separators."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.readers.cells import cell_text, printed_value
from heedful.preprocessing.readers.files import find_files, place
from heedful.preprocessing.readers.formats import detect_format
from heedful.preprocessing.readers.lines import read_lines
from heedful.preprocessing.readers.tables import clean_text, open_table


class MultiLabelled(NamedTuple):
    texts: list[str]  # one, or the two of a pair
    labels: list[str]
    file: str = ""
    line: int = 0


def read_label_lists(
    pattern: str,
    columns: Mapping[str, str],
    separator: str,
    *,
    format: str | None,
    header: bool | None,
    encoding: str | None,
    account: Account,
) -> Iterator[MultiLabelled]:
    """The last of the `columns` has the labels. A row with null there is dropped."""
    for path in find_files(pattern):
        table = open_table(path, detect_format(path, format, encoding), encoding, columns.values())
        rows, file = table.select(columns, header), table.file
        account.add_layout(table.layout)
        for line, (*cells, value) in rows:
            texts = [clean_text(cell, "the text", file, line) for cell in cells]
            if value is None:
                account.drop("no_label", file, line, texts=texts)
            else:
                yield MultiLabelled(texts, _labels(value, separator, file, line), file, line)


def read_label_names(pattern: str, encoding: str | None) -> list[str]:
    """A name on each line."""
    names = [line.strip() for path in find_files(pattern) for line in read_lines(path, encoding)]
    while names and not names[-1]:
        names.pop()
    seen = {""}
    for line, name in enumerate(names, 1):
        if name in seen:
            raise InputError(
                f"{place(pattern, line)} {'repeats a name' if name else 'is blank'}. A label is "
                "the number of a line, so each line needs a name of its own."
            )
        seen.add(name)
    return names


def _labels(value: Any, separator: str, file: str, line: int) -> list[str]:
    if not isinstance(value, list):
        cell = cell_text(value, "label", file, line)
        value = printed_value(cell)
        if isinstance(value, dict):  # as Label Studio writes several choices
            value = value.get("choices")
        if not isinstance(value, list):
            value = cell.split(separator)
    return list(filter(None, (clean_text(item, "label", file, line) for item in value)))
