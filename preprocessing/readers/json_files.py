"""JSON Lines, and files that are one JSON value. Numbers stay text, as they were written."""

import json
from pathlib import Path
from typing import Any

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_JSON_CHARACTERS, MAX_JSON_DENSITY, MAX_NESTING
from heedful.preprocessing.readers.cells import JsonNumber
from heedful.preprocessing.readers.files import place
from heedful.preprocessing.readers.lines import WHOLE, Stretch, open_text, read_raw_lines
from heedful.preprocessing.readers.records import Entries

_DECODER = json.JSONDecoder(
    parse_int=JsonNumber, parse_float=JsonNumber, parse_constant=lambda _: None, strict=False
)


def read_json_lines(path: Path, encoding: str | None, stretch: Stretch = WHOLE) -> Entries:
    for number, line in enumerate(read_raw_lines(path, encoding, stretch), stretch.first):
        if line := line.strip():
            yield number, _as_record(_parse(line, path, number), path, number)


def read_json(path: Path, encoding: str | None) -> Entries:
    """The items of an array, which may stand under "data". Any other object is one record."""
    with open_text(path, encoding) as file:
        text = file.read(MAX_JSON_CHARACTERS + 1)
    if len(text) > MAX_JSON_CHARACTERS:
        raise InputError(
            f"{path} is longer than the limit of {MAX_JSON_CHARACTERS:,} characters for one JSON "
            "value. Save it as JSON Lines, or as several files."
        )
    if sum(map(text.count, "{[,")) > MAX_JSON_DENSITY * max(path.stat().st_size, 100_000):
        raise InputError(
            f"{path} unpacks to more than the limit of {MAX_JSON_DENSITY} JSON values for each of "
            "its bytes. If you trust the file, save it without compression."
        )
    text = text.removeprefix("\ufeff").rstrip()
    value = _parse(text, path, 1) if text else []
    if isinstance(value, dict) and isinstance(value.get("data"), list):
        value = value["data"]
    for number, item in enumerate(value if isinstance(value, list) else [value], 1):
        yield number, _as_record(item, path, number)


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
