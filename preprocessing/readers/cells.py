"""The value of a table's cell as text, or as the list that was printed into it."""

import ast
import json
import math
import re
import warnings
from contextlib import suppress
from typing import Any

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_LINE_CHARACTERS, MAX_NESTING
from heedful.preprocessing.readers.files import place

_PRINTED_PART = re.compile(
    r"""array\(|dtype=[^)]{1,20}\)|(?P<quoted>'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
    r"|(?P<mark>[][{}])|(?<=['\"]):|(?<=\])\)|(?P<bare>[^][{},\s]+)"
)
_NUMPY_SCALAR = re.compile(
    r"""(?<=[\[({ ])np\.(?:(?:str_|u?int\d+|float\d+)\(('[^']*'|"[^"]*"|[^()]*)\)|(True|False)_)"""
)
_FLAGS = dict.fromkeys(("1", "true", "t", "yes", "y", "x"), True)
_FLAGS |= dict.fromkeys(("0", "false", "f", "no", "n", ""), False)


class SpreadsheetError(str):
    """What a spreadsheet shows, such as #NAME?, in place of a value that it could not compute."""


class Number(str):
    """The text of what the file stores as a number, so its point is a decimal point."""


class JsonNumber(Number):
    """A number of a JSON file, as it was written."""


def cell_text(value: Any, name: str, file: str, line: int) -> str:
    """Text as it is, a number or a date as a person would write it, and "" for no value."""
    if type(value) is str and len(value) <= MAX_LINE_CHARACTERS and value.isprintable():
        return value  # as nearly all are
    if isinstance(value, SpreadsheetError):
        problem = f"holds the spreadsheet error {value}. Mend the cell"
    elif isinstance(value, list | dict | bytes):
        problem = f"holds a value of type {type(value).__name__}, where text is needed"
    elif not isinstance(value, str):
        return scalar_text(value)
    elif len(value) > MAX_LINE_CHARACTERS:
        problem = f"is longer than the limit of {MAX_LINE_CHARACTERS:,} characters"
    else:
        try:
            value.encode()
        except UnicodeEncodeError as error:
            problem = f"holds {value[error.start]!a}, which is half a character. Remove it"
        else:
            return str(value)
    raise InputError(f"{place(file, line)}: {name} {problem}.")


def scalar_text(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value)


def flag_of(text: str) -> bool | None:
    """None if it says neither yes nor no. An empty cell says no."""
    text = text.strip().lower()
    if text not in _FLAGS:
        with suppress(ValueError):  # as 1.0
            return {0.0: False, 1.0: True}.get(float(text.replace(",", ".")))
    return _FLAGS.get(text)


def plainly_printed(text: str) -> str:
    """Without the quotes that pandas puts around a cell of TSV, or the types of NumPy's scalars."""
    text = text.strip()
    if text.startswith(('"[', '"{', '"(')) and text.endswith('"'):
        text = text[1:-1].replace('""', '"')
    return _NUMPY_SCALAR.sub(r"\1\2", text) if "np." in text else text


def printed_value(text: str) -> Any:
    """The list or object that Python, NumPy or JSON printed as this text, or else None.

    Its numbers stay text.
    """
    text = plainly_printed(text)
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return None
    levels: list[list[Any]] = [[]]
    try:
        for quoted, mark, bare in _PRINTED_PART.findall(text):
            if len(levels) > MAX_NESTING or bare == "..." or bare.startswith(("'", '"')):
                return None  # NumPy leaves out the middle of a long array
            if mark in ("[", "{"):
                levels.append([])
            elif mark:
                items = levels.pop()
                pairs = zip(items[::2], items[1::2], strict=True)
                levels[-1].append(items if mark == "]" else dict(pairs))
            elif quoted or bare:
                levels[-1].append(bare or _unquoted(quoted))
        ((value,),) = levels
    except (ValueError, SyntaxError, IndexError, TypeError):
        return None
    return value


def _unquoted(text: str) -> Any:
    if "\\" not in text:
        return text[1:-1]
    with suppress(ValueError):
        return json.loads(text)
    with warnings.catch_warnings(action="ignore"):  # of escapes that mean nothing
        return ast.literal_eval(text)
