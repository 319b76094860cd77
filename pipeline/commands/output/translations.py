"""From the input of `translate` to its output: a line for each line, or the same document."""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from xopen import xopen

from heedful.pipeline.commands.output.chunks import chunks
from heedful.pipeline.commands.output.files import writing
from heedful.pipeline.commands.output.results import check_output_name, writing_results
from heedful.pipeline.inference.documents.formats import format_named, format_of, translated
from heedful.pipeline.inference.pictures.attention import AttentionFolder
from heedful.pipeline.inference.search.engine import Origin, Search
from heedful.pipeline.inference.texts.text_translator import Output, TextTranslator
from heedful.pipeline.schema import Count
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.files import COMPRESSION_SUFFIXES, find_files
from heedful.preprocessing.readers.segments import read_segments

_NO_PLAIN_LINE = re.compile(r'\{\s*"|WEBVTT\b|[\d:,.]+ --> \d|(?i:<(!doctype )?html\b)')


@dataclass(kw_only=True)
class Files:
    input: str | None
    output: str | None
    overwrite: bool = False
    format: str | None = None
    encoding: str | None = None
    text: str | None = None
    header: bool | None = None
    n_best: int | None = None
    lines_at_once: Count | None = None

    def paths(self) -> list[Path | None]:
        return [None] if self.input is None else [*find_files(self.input)]

    def checked_format(self) -> str:
        """All that can be refused before a model is loaded."""
        format, *others = (format_of(path, self.format, self.encoding) for path in self.paths())
        name = self.input or "Standard input"
        if {format, *others} == {"text"}:
            if self.text is not None:
                raise InputError(f"text= needs a table. If {name} is one, name its format=.")
            check_output_name(self.output)
        elif others or self.n_best is not None:
            raise InputError(f"{name}: a document is translated alone, and with no n_best=.")
        elif format_named(self.output) not in (None, format, format_named(self.input)):
            raise InputError(f"output={self.output} names another format than {format}.")
        return format


@dataclass
class FileTranslator:
    translator: TextTranslator
    search: Search
    files: Files
    pictures: AttentionFolder | None = None

    def write(self, format: str) -> None:
        files = self.files
        if format == "text":
            line = "translation" if files.n_best is None else None
            with writing_results(files.output, overwrite=files.overwrite, line=line) as write:
                for chunk in self._translations(self._lines(), is_pipe=files.input is None):
                    write(
                        {"source": text, "translation": best[0].text}
                        if line
                        else {"translations": [each.as_dict() for each in best]}
                        for text, best in chunk
                    )
            return
        with writing(files.output, overwrite=files.overwrite) as out:
            content, packing = self._document(format), Path(files.output or "").suffix.lower()
            if isinstance(content, bytes):
                out.buffer.write(content)
            elif packing in COMPRESSION_SUFFIXES:
                with xopen(out.buffer, "wb", threads=0, format=packing[1:]) as packed:
                    packed.write(content.encode())
            else:
                out.write(content)

    def _lines(self) -> Iterator[tuple[str, Origin]]:
        for path in self.files.paths():
            for number, text in read_segments(path, self.files.format, self.files.encoding)[1]:
                origin = Origin(str(path or "Standard input"), number)
                if number <= 2 and self.files.format is None and _NO_PLAIN_LINE.match(text):
                    raise InputError(f"{origin} is no prose. Add format=jsonl, html, srt or vtt.")
                yield text, origin

    def _document(self, format: str) -> str | bytes:
        def translate(lines: list[tuple[str, Origin]]) -> list[str]:
            return [best[0].text for chunk in self._translations(lines) for _, best in chunk]

        files, (path,), name = self.files, self.files.paths(), self.files.input or "Standard input"
        about = {"format": format, "column": files.text, "language": self.translator.target}
        run = partial(translated, translate, name, header=files.header, encoding=files.encoding)
        if path is not None:
            return run(path=path, **about)
        with tempfile.NamedTemporaryFile() as copy:  # a document is read more than once
            shutil.copyfileobj(sys.stdin.buffer, copy)
            copy.flush()
            try:
                return run(path=Path(copy.name), **about)
            except InputError as error:
                raise InputError(str(error).replace(copy.name, name)) from None

    def _translations(
        self, lines: Iterable[tuple[str, Origin]], *, is_pipe: bool = False
    ) -> Iterator[list[tuple[str, list[Output]]]]:
        done = 0
        for chunk in chunks(lines, self.files.lines_at_once, may_pause=is_pipe):
            texts, origins = zip(*chunk, strict=True)
            found = self.translator.translate(texts, self.search, origins, first=done)
            if self.pictures is not None:
                self.pictures.add(map(self.translator.align, (best[0] for best in found), origins))
            done += len(chunk)
            yield list(zip(texts, found, strict=True))
