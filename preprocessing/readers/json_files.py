"""JSON Lines, and files that are one JSON value. Numbers stay text, as they were written."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_JSON_DENSITY, MAX_NESTING
from heedful.preprocessing.readers.cells import JsonNumber
from heedful.preprocessing.readers.columns import has_all
from heedful.preprocessing.readers.files import place
from heedful.preprocessing.readers.lines import WHOLE, Stretch, read_raw_lines, read_whole
from heedful.preprocessing.readers.records import Entries

_DECODER = json.JSONDecoder(
    parse_int=JsonNumber, parse_float=JsonNumber, parse_constant=lambda _: None, strict=False
)


def read_json_lines(path: Path, encoding: str | None, stretch: Stretch = WHOLE) -> Entries:
    for number, line in enumerate(read_raw_lines(path, encoding, stretch), stretch.first):
        if line := line.strip():
            yield number, _as_record(_parse(line, path, number), path, number)


def read_json(path: Path, encoding: str | None, names: Sequence[str] = ()) -> Entries:
    """The `names` that were asked for help to tell columns from rows."""
    text = read_whole(path, encoding).rstrip()
    if sum(map(text.count, "{[,")) > MAX_JSON_DENSITY * max(path.stat().st_size, 100_000):
        raise InputError(
            f"{path} unpacks to more than the limit of {MAX_JSON_DENSITY} JSON values for each of "
            "its bytes. If you trust the file, save it without compression."
        )
    value = _parse(text, path, 1) if text else []
    items = _rows(value, names) if isinstance(value, dict) else value
    for number, item in enumerate(items if isinstance(items, list) else [items], 1):
        yield number, _as_record(item, path, number)


def _rows(value: dict[str, Any], names: Sequence[str]) -> list[Any]:
    """Under "data", or in any orientation that pandas writes. Any other object is one record."""
    data, columns, parts = value.get("data"), value.get("columns"), list(value.values())
    if isinstance(data, list):
        is_split = isinstance(columns, list) and all(
            isinstance(row, list) and len(row) == len(columns) for row in data
        )
        if is_split and columns:
            return [dict(zip(map(str, columns), row, strict=True)) for row in data]
        return data
    are_columns = bool(names) and has_all(names, list(value))
    if are_columns and all(isinstance(x, list) and len(x) == len(parts[0]) for x in parts):
        return [dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True)]
    if not parts or not all(isinstance(part, dict) for part in parts):
        return [value]
    has_numbered_rows = all(map(str.isdigit, value)) and not all(map(str.isdigit, parts[0]))
    if not are_columns and (has_numbered_rows or (names and has_all(names, list(parts[0])))):
        return parts
    if are_columns or all(map(str.isdigit, parts[0])):
        keys = dict.fromkeys(key for part in parts for key in part)
        if all(part.keys() == keys.keys() for part in parts):
            return [{name: part[key] for name, part in value.items()} for key in keys]
    return [value]


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        value = _DECODER.decode(text)
        if text.count("{") + text.count("[") <= MAX_NESTING or _depth(value) <= MAX_NESTING:
            return value
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {first_line + error.lineno - 1:,}, column {error.colno:,} is not "
            f"valid JSON: {error.msg}. Mend it, or name another format with format=."
        ) from None
    except RecursionError:
        pass
    raise InputError(
        f"{path}, line {first_line:,}: the JSON that starts here is nested deeper than the limit "
        f"of {MAX_NESTING} levels."
    )


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, dict | list)]:
        depth += 1
        level = [v for each in level for v in (each.values() if isinstance(each, dict) else each)]
    return depth


def _as_record(value: Any, path: Path, number: int) -> dict[str, Any]:
    if isinstance(value, list):
        return {f"#{position}": item for position, item in enumerate(value)}
    if not isinstance(value, dict):
        raise InputError(
            f'{place(path, number)} is a bare value. Make it an object, as in {{"text": "..."}}.'
        )
    return value
