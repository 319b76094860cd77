"""The numbers of a source that its translation lacks, however each language writes them."""

import re
import unicodedata
from collections import Counter

_SIGN = r"(?:(?<![^\s(])[-−])?"
_DIGITS = r"\d{1,3}(?:[ \xa0\u202f'’]\d{3}(?!\d))+(?:[.,]\d+)?|\d+(?:[.,:/]\d+)*"
_NUMBER = re.compile(rf"{_SIGN}(?:(?<!\w)v(?=\d))?(?:{_DIGITS})")
_THOUSANDS = re.compile(r"(?<=\d)\D(?=\d{3}(?!\d))")
# A whole word with digits, but for those that another language spells or counts in its own way.
NUMBER_WORD = re.compile(
    rf"(?<![A-Za-z\d.,:/])(?!\d+(?:st|nd|rd|th|s)\b){_SIGN}[+$€£]?"
    rf"(?>(?:(?:(?<=\d)[-–])?[A-Za-z]{{0,20}}(?:{_DIGITS}))+[A-Za-z]*%?)(?<![ap]m)"
    r"(?! ?(?i:[ap]\.?m\b|[mb]illi|[万萬亿億만억]))"
)


def lacking_numbers(source: str, translation: str) -> list[str]:
    if not (numbers := _NUMBER.findall(source)):
        return []
    left = Counter(value for number in _NUMBER.findall(translation) for value in _values(number))
    lacking = []
    for number in numbers:
        values = Counter(_values(number))
        if all(left[value] >= count for value, count in values.items()):  # <= would read all
            left.subtract(values)
        else:
            lacking.append(number)
    return lacking


def _values(number: str) -> list[str]:
    """1,000.5 and 1.000,5 give the same. The three parts of a date may come in any order."""
    if number[0] == "v":  # a version
        return [number]
    digits = "".join(str(unicodedata.decimal(each, each)) for each in number.lstrip("-−"))
    first, *rest = re.split(r"\D", digits if digits[0] == "0" else _THOUSANDS.sub("", digits))
    if len(rest) > 1 or "/" in number:
        return [part.lstrip("0") for part in (first, *rest)]
    sign = "-" if number[0] in "-−" else ""
    return [f"{sign}{first.lstrip('0')}.{''.join(rest).rstrip('0')}".rstrip(".")]
