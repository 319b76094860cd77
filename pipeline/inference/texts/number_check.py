"""The numbers of a source that its translation lacks, however each language writes them."""

import re
import unicodedata
from collections import Counter

_NUMBER = re.compile(r"\d{1,3}(?:[ \xa0\u202f'’]\d{3}(?!\d))+(?:[.,]\d+)?|\d+(?:[.,:/]\d+)*")
_THOUSANDS = re.compile(r"(?<=\d)\D(?=\d{3}(?!\d))")


def lacking_numbers(source: str, translation: str) -> list[str]:
    if not (numbers := _NUMBER.findall(source)):
        return []
    left = Counter(value for number in _NUMBER.findall(translation) for value in _values(number))
    lacking = []
    for number in numbers:
        if (values := Counter(_values(number))) <= left:
            left -= values
        else:
            lacking.append(number)
    return lacking


def _values(number: str) -> list[str]:
    """1,000.5 and 1.000,5 give the same. The three parts of a date may come in any order."""
    digits = "".join(str(unicodedata.decimal(each, each)) for each in _THOUSANDS.sub("", number))
    first, *rest = re.split(r"\D", digits)
    if len(rest) > 1:
        return [part.lstrip("0") for part in (first, *rest)]
    return [f"{first.lstrip('0')}.{''.join(rest).rstrip('0')}".rstrip(".")]
