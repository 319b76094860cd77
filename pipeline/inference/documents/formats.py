"""Which format a document has, and how any is translated."""

import codecs
import logging
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name

from heedful.pipeline.inference.documents.document import Document
from heedful.pipeline.inference.search.engine import Origin
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.files import (
    extension,
    open_bytes,
    require_regular_file,
    split_sheet,
)
from heedful.preprocessing.readers.formats import XLIFF_EXTENSIONS, detect_format
from heedful.preprocessing.readers.languages import code_of

log = logging.getLogger(__name__)

Translate = Callable[[list[tuple[str, Origin]]], list[str]]

# Each with its class, whose library is imported only when needed, and its other extensions.
_FORMATS = {
    "markdown": ("markdown:Markdown", ".md"),
    "html": ("html:Html", ".htm .xhtml"),
    "po": ("po:Po", ".pot"),
    "xliff": ("xliff:Xliff", " ".join(XLIFF_EXTENSIONS)),
    **dict.fromkeys(("srt", "vtt"), ("subtitles:Subtitles", "")),
    **dict.fromkeys(("csv", "comma", "semicolon", "tsv", "parquet"), ("tables:Table", "")),
    "jsonl": ("tables:Table", ".ndjson"),
    "xlsx": ("tables:Table", ".xlsm"),
}
FORMATS = ("text", *_FORMATS)
_NAMED = {end: name for name, (_, ends) in _FORMATS.items() for end in [f".{name}", *ends.split()]}


def format_named(path: str | Path | None) -> str | None:
    return _NAMED.get(extension(Path(path or "")))


def format_of(path: Path | None, format: str | None, encoding: str | None) -> str:
    """By `format=`, else by its extension, else by its first lines. "text" is plain lines."""
    if format not in (None, *FORMATS):
        raise InputError(f"format={format} is unknown. Choose from: {', '.join(FORMATS)}.")
    if named := format or format_named(path):
        return named
    found = detect_format(path, None, encoding) if path and path.is_file() else None
    if found in ("json", "tmx", "arrow"):
        raise InputError(
            f"{path} is in none of the formats that are translated: {', '.join(FORMATS)}. Save it "
            "in one, or name its format=."
        )
    return found if found in _FORMATS else "text"


def translated(translate: Translate, name: str, **about: object) -> str | bytes:
    """`about` are the fields of a `Document`, and `name` is the file's for a warning."""
    kind = resolve_name(f"{__package__}.{_FORMATS[str(about['format'])][0]}")
    document: Document = kind(**about)
    language, segments = document.language, document.segments
    require_regular_file(document.path)
    document.read()
    if language and code_of(document.language or "") not in (None, code_of(language)):
        log.warning(f"{name} is for {document.language}, and the model writes {language}.")
    texts = translate([(each.text, Origin(name, each.line)) for each in segments])
    for segment, text in zip(segments, texts, strict=True):
        segment.put_back(text)
    content = document.written()
    with open_bytes(split_sheet(document.path)[0]) as file:  # without a mark, Excel misreads CSV
        has_mark = file.read(3).startswith((codecs.BOM_UTF8, codecs.BOM_LE, codecs.BOM_BE))
    if document.format in ("csv", "comma", "semicolon") and document.encoding:
        has_mark |= not codecs.lookup(document.encoding).name.startswith("utf-8")
    return f"\ufeff{content}" if has_mark and isinstance(content, str) else content
