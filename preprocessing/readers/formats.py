"""Which format a file has: by `format=`, else by its extension, else by its first lines."""

import re
from pathlib import Path

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_LINE_CHARACTERS
from heedful.preprocessing.readers.files import (
    extension,
    is_saved_dataset,
    open_bytes,
    require_regular_file,
)
from heedful.preprocessing.readers.lines import open_text

GRID_FORMATS = ("tsv", "quoted_tsv", "csv", "comma", "semicolon", "xlsx")  # rows of cells
MEMORY_FORMATS = ("tmx", "xliff", "po")  # their columns are languages
ARROW_FORMATS = ("parquet", "arrow", "datasets")
RECORD_FORMATS = ("jsonl", "json", *ARROW_FORMATS, "fasttext", *MEMORY_FORMATS)  # named values
TABLE_FORMATS = (*GRID_FORMATS, *RECORD_FORMATS)
FORMATS = ("text", *TABLE_FORMATS, "wikiextractor", "wikitext", "conll", "conllu", "brat")

HEAD_ROWS = 50  # how much of a file its layout is judged by

_EXTENSIONS = {
    ".tsv": "tsv",
    ".csv": "csv",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".parquet": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
    ".tmx": "tmx",
    ".po": "po",
    ".conllu": "conllu",
    ".ann": "brat",
}
# People give either extension to either format, so the first lines have a say.
_JSON_EXTENSIONS = {".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl"}
XLIFF_EXTENSIONS = (".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff")
_SIGNATURES = {b"PAR1\x15": "parquet", b"PK\x03\x04": "xlsx"}
_WAYS_OUT = {
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z", ".rar"), "Unpack it, and give its files."),
    **dict.fromkeys((".xls", ".ods"), "Save it as .xlsx or .csv."),
    **dict.fromkeys((".doc", ".docx", ".odt", ".pdf", ".rtf"), "Save it as plain text."),
}
_PROLOG = r"(?:<[?!][^>]*>\s*)*"
SEGMENT_MARKUP = re.compile(
    rf"{_PROLOG}<(mteval|srcset|refset|tstset|url>.*</url>|seg[ >]|doc [^>]*docid=)"
)
GETTEXT = re.compile(r'(?:#[^\n]*\n\s*)*msg(id|ctxt) "')
_CELL = r'(?:"(?:[^"]|"")*+"|[-+.,\d]*+)'  # programs that quote every text may leave numbers bare
_LABELS = r"(?:__label__\S+[ \t]*)*+"
_TITLES = r'(?:[^\t"\n]*\n)*+'
_ALL_QUOTED = re.compile(
    rf'(?=[^"]*"){_TITLES}{_CELL}(?:[\r\n]{_CELL})*+\t{_CELL}(?:[\t\r\n]{_CELL})*+'
)
_NOT_READ = {
    "WMT's XML with several languages. Write out each side as lines, as wmt-unwrap does.": (
        re.compile(rf"{_PROLOG}<dataset[^>]*>\s*<(doc|collection) ")
    ),
    "subtitles. Add format=srt or format=vtt for `translate`, or save their sentences.": re.compile(
        r"WEBVTT\s|\d+\s+\d\d:\d\d:\d\d,\d+ --> "
    ),
}
_OPENINGS = {
    "jsonl": re.compile(r'\{ *"[^\n]*[^,[\s]\s*\n\{'),
    "json": re.compile(r'(\[\s*)?\{\s*"'),
    "tmx": re.compile(rf"{_PROLOG}<(!DOCTYPE )?tmx"),
    "xliff": re.compile(rf"{_PROLOG}<(!DOCTYPE |\w+:)?xliff"),
    "po": GETTEXT,
    # A table has further tabs.
    "fasttext": re.compile(rf"(?=(.*\s)?__label__\S){_LABELS}[^\t\n]*+(\t{_LABELS})?\r?(\n|$)"),
    "wikiextractor": re.compile("<doc "),
    "wikitext": re.compile(r"= [^=\n][^\n]* =[ \t\r]*\n"),
    "conllu": re.compile(r"(#[^\n]*\n)*1(-\d+)?(\t[^\t\n]*){9}\n(2|1|\r?\n)"),
}


def check_format(format: str | None) -> None:
    if format is not None and format not in FORMATS:
        raise InputError(f"format={format} is unknown. Choose from: {', '.join(FORMATS)}.")


def detect_format(path: Path, format: str | None, encoding: str | None) -> str | None:
    """One of FORMATS, "sgml", or None for text with no mark of any, which the task interprets."""
    check_format(format)
    if is_saved_dataset(path):
        return "datasets"
    require_regular_file(path)
    suffix = extension(path)
    if format is None and suffix == ".tsv" and _is_all_quoted(_opening(path, encoding)):
        return "quoted_tsv"
    if settled := format or _EXTENSIONS.get(suffix):
        return settled
    if suffix in _WAYS_OUT:
        raise InputError(f"Cannot read {path}: {suffix} is not supported. {_WAYS_OUT[suffix]}")
    with open_bytes(path) as stream:
        start = stream.read(8)
    for signature, name in _SIGNATURES.items():
        if start.startswith(signature):
            return name
    # XML states its own encoding, and its tags can be told in any that extends ASCII.
    is_xml = suffix in (".xml", *XLIFF_EXTENSIONS)
    opening = checked_opening(path, encoding or ("latin-1" if is_xml else None))
    if SEGMENT_MARKUP.match(opening) and (not opening.startswith("<doc ") or "<seg" in opening):
        return "sgml"
    if is_xml:
        opening = opening.replace("\0", "").lstrip("\xff\xfe")  # UTF-16
    found = next((name for name, mark in _OPENINGS.items() if mark.match(opening)), None)
    if is_xml and found not in MEMORY_FORMATS:
        return "xliff" if suffix in XLIFF_EXTENSIONS else "tmx"
    if suffix in _JSON_EXTENSIONS and found not in ("json", "jsonl"):
        return _JSON_EXTENSIONS[suffix]
    return found or ("quoted_tsv" if _is_all_quoted(opening) else None)


def _is_all_quoted(opening: str) -> bool:
    """Whether it is CSV with tabs. The first lines may end within a cell."""
    quoted = _ALL_QUOTED.match(opening)
    if quoted is None or quoted.end() == len(opening):
        return quoted is not None
    rest = opening[quoted.end() :].replace('""', "")
    return opening.count("\n") >= HEAD_ROWS - 1 and rest.startswith('"') and rest.count('"') == 1


def _opening(path: Path, encoding: str | None) -> str:
    opening = ""
    with open_text(path, encoding) as text:
        for _ in range(HEAD_ROWS):
            if len(opening) <= MAX_LINE_CHARACTERS:
                opening += text.readline(MAX_LINE_CHARACTERS + 1)
    return opening.removeprefix("\ufeff").removeprefix("\xef\xbb\xbf").lstrip()


def checked_opening(path: Path, encoding: str | None) -> str:
    """The first lines. A format that they show and that we do not read is refused by name."""
    opening = _opening(path, encoding)
    for name, mark in _NOT_READ.items():
        if mark.match(opening):
            raise InputError(
                f"Cannot read {path}: it is {name} For its bare lines, add format=text."
            )
    return opening
