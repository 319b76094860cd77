"""Texts whose entities are spans, as doccano, spaCy, Label Studio, Prodigy and BRAT store them."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account, FileLayout
from heedful.preprocessing.readers.annotations import Annotation, by_majority, merged
from heedful.preprocessing.readers.cells import cell_text, plainly_printed, printed_value
from heedful.preprocessing.readers.files import extension, place
from heedful.preprocessing.readers.lines import read_lines, read_whole

_KEYS = (  # of an object's start, end and type
    ("start", "start_offset"),
    ("end", "end_offset"),
    ("label", "labels", "type"),
)
_BRAT_ENTITY = re.compile(r"T\S*\s+(\S+) (\d{1,18} \d{1,18}(?:;\d{1,18} \d{1,18})*)(?:\s+(.*))?")


class EntitySpan(NamedTuple):
    start: int
    end: int  # past its last character
    type: str
    quoted: str | None = None  # its text, if the file gives that


def with_spans(annotations: Iterator[Annotation], account: Account) -> Iterator[Annotation]:
    """Each with a list of spans, whose offsets are as the file states them."""

    def spans(each: Annotation) -> list[EntitySpan]:
        items = _items(each.value, each.file, each.line, account)
        return [span for item in items for span in _spans(item, each.file, each.line)]

    return merged((each._replace(value=spans(each)) for each in annotations), by_majority, account)


def is_brat(files: Sequence[Path]) -> bool:
    texts = (file for file in files if file.suffix == ".txt")
    has_partner = any(file.with_suffix(".ann").is_file() for file in texts)
    return has_partner or any(extension(file) == ".ann" for file in files)


def read_brat(
    pattern: str, files: Sequence[Path], encoding: str | None, account: Account
) -> Iterator[Annotation]:
    """Each NAME.txt with the entities of NAME.ann. Other files there configure the tool."""
    account.add_layout(FileLayout(file=pattern, format="brat"))
    given = set(files)
    for file in files:
        text, marks = file.with_suffix(".txt"), file.with_suffix(".ann")
        if file == text and not marks.exists():
            account.drop("no_label", str(file), 1)
        elif file in (text, marks) and not given.issuperset((text, marks)):
            raise InputError(
                f"BRAT has a text in {text} and its entities in {marks}, and {pattern} names only "
                "one of them. Give the folder that holds both."
            )
        elif file == marks:
            written = read_whole(text, encoding)
            spans = list(_brat_spans(marks, written, encoding))
            yield Annotation([_as_annotated(written, spans)], spans, str(marks), 1)


def _as_annotated(text: str, spans: list[EntitySpan]) -> str:
    """BRAT counts a byte-order mark, and git or an editor may since have changed the line ends."""
    plain = text.replace("\r\n", "\n")
    forms = (text, f" {text}", plain, plain.replace("\n", "\r\n"))
    fitting = (x for x in forms if all(s.quoted in (None, x[s.start : s.end]) for s in spans))
    return next(fitting, text)


def _brat_spans(path: Path, text: str, encoding: str | None) -> Iterator[EntitySpan]:
    """Relations, events and notes are left out. Each part of a broken entity is a span."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.lstrip()[:1] in "REAMN#*":  # or blank
            continue
        if not (entity := _BRAT_ENTITY.fullmatch(line.strip())):
            raise InputError(
                f"{place(path, number)} is no entity of BRAT, such as: T1, a tab, LOC 0 4, a tab, "
                "Oslo."
            )
        parts: list[list[int]] = []
        for start, end in (map(int, part.split()) for part in entity[2].split(";")):
            adjoins = parts and text[parts[-1][1] : start].isspace()  # as across a line break
            parts.append([parts.pop()[0] if adjoins else start, end])
        quoted = None if ";" in entity[2] else entity[3]
        yield from (EntitySpan(start, end, entity[1], quoted) for start, end in parts)


def _items(value: Any, file: str, line: int, account: Account) -> list[Any]:
    if not isinstance(value, list):
        if not (cell := cell_text(value, "spans", file, line).strip()):
            account.changed["empty_cells_read_as_no_entity"] += 1
            return []
        value = printed_value(cell)
        if cell.startswith("[("):  # spaCy's tuples
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = ast.literal_eval(plainly_printed(cell))
        if not isinstance(value, list):
            raise _malformed(cell, file, line)
    gold = [item for item in value if not isinstance(item, dict) or item.get("answer") != "reject"]
    if len(gold) < len(value):  # Prodigy may judge each span
        account.changed["rejected_spans_left_out"] += len(value) - len(gold)
        account.revise("only gold is read")
    return gold


def _spans(item: Any, file: str, line: int) -> list[EntitySpan]:
    """One for each of its types."""
    parts, quoted = item, None
    if isinstance(item, dict):
        parts = [next((item[key] for key in keys if key in item), None) for keys in _KEYS]
        quoted = item["text"] if isinstance(item.get("text"), str) else None
    if not isinstance(parts, list | tuple) or len(parts) != 3:
        raise _malformed(item, file, line)
    offsets = [cell_text(part, "an offset", file, line).removesuffix(".0") for part in parts[:2]]
    names = parts[2] if isinstance(parts[2], list) else [parts[2]]
    types = [" ".join(cell_text(name, "a type", file, line).split()) for name in names]
    if not (all(each.isdecimal() and len(each) < 19 for each in offsets) and types and all(types)):
        raise _malformed(item, file, line)
    return [EntitySpan(int(offsets[0]), int(offsets[1]), type_, quoted) for type_ in types]


def _malformed(value: object, file: str, line: int) -> InputError:
    return InputError(
        f"{place(file, line)}: spans holds {str(value)[:60]!r}. It must be a list of "
        "[start, end, type], or of objects with start, end and label."
    )
