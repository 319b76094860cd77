"""Texts whose entities are spans of characters, as doccano, spaCy and Label Studio export them."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.readers.cells import cell_text, printed_value
from heedful.preprocessing.readers.files import find_files, place
from heedful.preprocessing.readers.formats import detect_format
from heedful.preprocessing.readers.tables import open_table

_KEYS = (  # of an object's start, end and type
    ("start", "start_offset"),
    ("end", "end_offset"),
    ("label", "labels", "type"),
)


class EntitySpan(NamedTuple):
    start: int
    end: int  # past its last character
    type: str


class SpannedText(NamedTuple):
    text: str  # exactly as written, so that offsets hold
    spans: list[EntitySpan]
    file: str
    line: int


def read_spanned(
    pattern: str,
    *,
    text: str,
    spans: str,
    format: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    account: Account | None = None,
) -> Iterator[SpannedText]:
    """Every text but those that Label Studio has no annotation of, which are dropped."""
    account, columns = account or Account(), {"text": text, "spans": spans}
    for path in find_files(pattern):
        kind = detect_format(path, format, encoding)
        table = open_table(path, kind, encoding, columns.values(), exact=True)
        rows, file = table.select(columns, header), table.file
        account.add_layout(table.layout)
        chosen = table.layout.columns
        has_tasks = chosen.get("spans") == "annotations" and chosen["text"].startswith("data.")
        for line, (cell, value) in rows:
            written = cell_text(cell, "the text", file, line)
            items = _items(value, file, line, account)
            if has_tasks:
                done = [each for each in items if _is_annotation(each)]
                if not done:
                    account.drop("no_label", file, line, text=written)
                    continue
                account.changed["further_annotations_of_a_text_left_out"] += len(done) - 1
                items = _regions(done[0])
            found = [span for item in items for span in _spans(item, written, file, line)]
            yield SpannedText(written, found, file, line)


def _items(value: Any, file: str, line: int, account: Account) -> list[Any]:
    if not isinstance(value, list):
        if not (cell := cell_text(value, "spans", file, line).strip()):
            # Label Studio writes nothing for a text in which its annotator marked nothing.
            account.changed["empty_cells_read_as_no_entity"] += 1
            return []
        value = printed_value(cell)
        if cell.startswith("[("):  # spaCy's tuples
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = ast.literal_eval(cell)
        if not isinstance(value, list):
            raise _malformed(cell, file, line)
    return list(value)


def _is_annotation(item: Any) -> bool:
    is_one = isinstance(item, dict) and isinstance(item.get("result"), list)
    return is_one and not item.get("was_cancelled")


def _regions(annotation: dict[str, Any]) -> list[Any]:
    """Without the relations, choices and comments that Label Studio lists beside them."""
    values = (each.get("value") for each in annotation["result"] if isinstance(each, dict))
    return [value for value in values if isinstance(value, dict) and "labels" in value]


def _spans(item: Any, text: str, file: str, line: int) -> list[EntitySpan]:
    """One for each of its types."""
    parts, quoted = item, None
    if isinstance(item, dict):
        parts = [next((item[key] for key in keys if key in item), None) for keys in _KEYS]
        quoted = item.get("text")
    if not isinstance(parts, list | tuple) or len(parts) != 3:
        raise _malformed(item, file, line)
    offsets = [cell_text(part, "an offset", file, line).removesuffix(".0") for part in parts[:2]]
    names = parts[2] if isinstance(parts[2], list) else [parts[2]]
    types = [" ".join(cell_text(name, "a type", file, line).split()) for name in names]
    if not (all(each.isdecimal() and len(each) < 19 for each in offsets) and types and all(types)):
        raise _malformed(item, file, line)
    start, end = map(int, offsets)
    if not start <= end <= len(text):
        problem = f"does not lie in the text, which has {len(text):,} characters"
    elif isinstance(quoted, str) and _squeezed(quoted) != _squeezed(text[start:end]):
        problem = f"holds {text[start:end][:40]!r}, and the file says {quoted[:40]!r}"
    else:
        return [EntitySpan(start, end, type_) for type_ in types]
    raise InputError(
        f"{place(file, line)}: the span from {start:,} to {end:,} {problem}. Offsets count "
        "characters from 0, not bytes or UTF-16 units, and a span stops before its end."
    )


def _squeezed(text: str) -> str:
    return "".join(text.replace("\\n", "").split())  # Label Studio spells out a line break


def _malformed(value: object, file: str, line: int) -> InputError:
    return InputError(
        f"{place(file, line)}: spans holds {str(value)[:60]!r}. It must be a list of "
        "[start, end, type], or of objects with start, end and label."
    )
