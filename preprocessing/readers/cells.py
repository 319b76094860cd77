"""The value of a table's cell as text."""

import math
from typing import Any

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_LINE_CHARACTERS
from heedful.preprocessing.readers.files import place


class SpreadsheetError(str):
    """What a spreadsheet shows, such as #NAME?, in place of a value that it could not compute."""


def cell_text(value: Any, name: str, file: str, line: int) -> str:
    """Text as it is, a number or a date as a person would write it, and "" for no value."""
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
            return value
    raise InputError(f"{place(file, line)}: {name} {problem}.")


def scalar_text(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value)
