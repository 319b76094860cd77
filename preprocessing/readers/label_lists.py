"""The labels in a cell: a list, a printed one, names between separators, or a flag for each."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from typing import Any

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.readers.annotations import Annotation
from heedful.preprocessing.readers.cells import (
    Number,
    flag_of,
    plainly_printed,
    printed_value,
    scalar_text,
)
from heedful.preprocessing.readers.files import find_files, place
from heedful.preprocessing.readers.lines import read_lines
from heedful.preprocessing.readers.tables import clean_text

log = logging.getLogger(__name__)

_ROWS_TO_JUDGE = 1_000
_SEPARATORS = "\n|;,"
_WEAK_SEPARATORS = {"#": r"\S#\S", " ": r"\S +\S"}  # which a name may well hold, as C# does
_NO_SEPARATOR = "\0"
_WRAPPERS = ("choices", "taxonomy", "rating", "number")  # Label Studio's
# As Python, PostgreSQL and R print a collection.
_BRACKETED = re.compile(r"(?:set|frozenset|c)?(?:\(\{(.*)\}\)|\((.*)\)|\{(.*)\}|\[(.*)\])", re.S)
_ONE_PRINTED = re.compile(r"""\[?\{["'].*[}\]]|\[('[^']*'|"[^"]*")?\]""", re.S)
_BIT = re.compile(r"[01](\.0*)?|true|false", re.I)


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


def labels_in(value: Any, file: str, line: int) -> list[str]:
    """Of a value as it is stored. Text is one label."""
    if isinstance(value, list):
        if any(isinstance(item, list) for item in value):
            raise InputError(
                f"{place(file, line)}: label holds lists within a list. For spans of characters, "
                "use task=tagging with text= and spans=."
            )
        return [label for item in value for label in labels_in(item, file, line)]
    if not isinstance(value, dict):
        label = clean_text(value, "label", file, line)
        return [Number(label) if isinstance(value, Number | float) else label] if label else []
    for key in _WRAPPERS:
        if key in value and (len(value) == 1 or isinstance(value[key], list)):
            items = value[key] if isinstance(value[key], list) else [value[key]]
            return ["/".join(labels_in(path, file, line)) for path in items]
    flags = {name: flag_of(scalar_text(cell)) for name, cell in value.items()}
    for name in (name for name, flag in flags.items() if flag is None):
        raise InputError(
            f"{place(file, line)}: the label {name[:40]!r} has the value "
            f"{str(value[name])[:40]!r}. Give 1 where a text has a label, and 0 where it has not."
        )
    return labels_in([name for name, flag in flags.items() if flag], file, line)


def with_classes(
    annotations: Iterator[Annotation], known: Collection[str], account: Account
) -> Iterator[Annotation]:
    """Each with a list. Printed lists of one lose their brackets, unless others are longer."""
    head = list(islice(annotations, _ROWS_TO_JUDGE))
    lists = (x.value for x in head if type(x.value) is str and x.value.startswith(("['", '["')))
    are_single = all(map(_ONE_PRINTED.fullmatch, lists))
    for texts, value, file, line, by in chain(head, annotations):
        if are_single and type(value) is str and _ONE_PRINTED.fullmatch(value):
            account.revise("labels are unbracketed")
            value = value if value in known else _unprinted(value, account)
        yield Annotation(texts, labels_in(value, file, line), file, line, by)


def with_label_lists(
    annotations: Iterable[Annotation],
    separator: str | None,
    known: Collection[str],
    account: Account,
) -> Iterator[Annotation]:
    """Each with a list of labels. A file's first rows, and the `known` labels, tell its layout."""
    for file, of_file in groupby(annotations, key=lambda each: each.file):
        rows = ((each, _unprinted(each.value, account)) for each in of_file)
        head = list(islice(rows, _ROWS_TO_JUDGE))
        chosen = separator or _separator_of([value for _, value in head], known, file)
        lists = (
            each._replace(value=labels_in(_split(value, chosen, known), file, each.line))
            for each, value in chain(head, rows)
        )
        if chosen not in (None, separator, ","):
            account.revise("labels are parted")
        yield from numbered_flags(lists, known, account)


def numbered_flags(
    annotations: Iterator[Annotation], known: Collection[str], account: Account
) -> Iterator[Annotation]:
    """Lists such as [1, 0, 1] become the numbers 0 and 2."""
    head = list(islice(annotations, _ROWS_TO_JUDGE))
    lists = [each.value for each in head if each.value]
    width = len(lists[0]) if lists else 0
    is_multi_hot = width > 1 and all(len(each) == width and _are_bits(each) for each in lists)
    if width == 2 and len(known) > 2:  # the labels 0 and 1
        is_multi_hot = False
    count = width if all(map(str.isdigit, known)) else len(known)
    if is_multi_hot:
        account.revise("labels are flags")
    for each in chain(head, annotations):
        flags = each.value
        if is_multi_hot and not flags:
            account.drop("no_label", each.file, each.line, texts=each.texts)
        elif is_multi_hot and len(flags) == count and _are_bits(flags):
            yield each._replace(value=[str(at) for at, flag in enumerate(flags) if flag_of(flag)])
        elif is_multi_hot or (len(flags) > 2 and _are_bits(flags)):
            raise InputError(
                f"{place(each.file, each.line)} has {len(flags):,} values for its labels. As "
                f"flags, they must be a 0 or a 1 for each of the {count:,} labels, in every row."
            )
        else:
            yield each


def _are_bits(labels: Sequence[str]) -> bool:
    return all(map(_BIT.fullmatch, labels))


def _unprinted(value: Any, account: Account) -> Any:
    """What was printed into a cell. Names that nothing parts plainly stay one text."""
    if not isinstance(value, str):
        return value
    cell = plainly_printed(value)
    if cell.startswith("<") and cell.endswith(">"):  # as Stack Exchange writes tags
        return cell[1:-1].split("><")
    if not (bracketed := _BRACKETED.fullmatch(cell)):
        return value if type(value) is not str else cell
    inner = "".join(filter(None, bracketed.groups()))
    if not cell.startswith("[") or "np." in value:
        account.revise("labels are unbracketed")
    if re.search(r"""(^|[,{])\s*['"]""", inner):
        is_object = re.match(r"""\{\s*(['"]).*?\1\s*:""", cell)
        if printed := printed_value(cell if is_object else f"[{inner}]"):
            return printed
    if re.match(r"[^(\[{]*?[)\]}]", inner):
        return cell  # as in (a) Sport, Arts (b)
    return inner.split(",") if "," in inner else inner


def _separator_of(values: list[Any], known: Collection[str], file: str) -> str | None:
    """The one that leaves the fewest different labels, since true ones recur."""
    if any(isinstance(value, dict) for value in values):
        return _NO_SEPARATOR  # Label Studio writes one choice bare, and several as an object
    cells = {value for value in values if isinstance(value, str)}

    def labels_with(separator: str) -> int:
        parts = {part.strip() for cell in cells for part in _split(cell, separator, known)}
        return len(parts.union(known) - {""})

    parted = cells.difference(known)
    if present := [each for each in _SEPARATORS if any(each in cell for cell in parted)]:
        return min(present, key=labels_with)
    if any(isinstance(value, list) and value for value in values):
        return None
    for separator, between_names in _WEAK_SEPARATORS.items():
        if not (found := [cell for cell in parted if re.search(between_names, cell)]):
            continue
        if all(re.fullmatch(r"[\d. ]+", cell) for cell in found):
            return separator
        if labels_with(separator) <= len(cells.union(known) - {""}):
            log.warning(
                f"The labels of {file} are parted at {separator!r}, as in {min(found)[:40]!r}. "
                "If that is one label, add label_separator=','."
            )
            return separator
    return None


def _split(value: Any, separator: str | None, known: Collection[str]) -> Any:
    if not isinstance(value, str):
        return value
    separator = separator or next((each for each in _SEPARATORS if each in value), ",")
    return [value] if value in known else value.split(separator)
