"""A table whose records name their own values, as JSON, Parquet and TMX have."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from heedful.preprocessing.readers.account import FileLayout
from heedful.preprocessing.readers.columns import asked, is_position, listing, locate, matches
from heedful.preprocessing.readers.files import place
from heedful.preprocessing.readers.formats import HEAD_ROWS, MEMORY_FORMATS
from heedful.preprocessing.readers.header import Wanted, names_found
from heedful.preprocessing.readers.languages import script_of

Entries = Iterator[tuple[int, dict[str, Any]]]  # a record's line or number, and its values

log = logging.getLogger(__name__)

LEFT_OUT = "left out because"  # in a memory's record: why it is no finished translation, if so

_OPTIONAL = ("keep", "is_impossible")  # settings whose column some records may lack
_GOLD = ("label", "spans")  # and those whose column may be an object, or lacking in many


class _Missing(str):
    """As text, it is an empty cell."""


MISSING = _Missing()


class Records:
    """Read once, with `select`. A nested value has a dotted name, such as translation.en."""

    def __init__(self, layout: FileLayout, entries: Entries) -> None:
        self.file, self.layout = layout.file, layout
        self.kept: list[str] = []
        self._sparse = layout.format in MEMORY_FORMATS  # a record may lack a column
        rest = _flattened(entries)
        self._head = list(islice(rest, HEAD_ROWS))
        self._entries: Entries = chain(self._head, rest)
        names = (name for _, values in self._head for name in values if name != LEFT_OUT)
        self.names = list(dict.fromkeys(names))
        self._codes: dict[str, list[str]] = {}  # of a memory, that each column has fitted

    def has_columns(self, wanted: Wanted) -> bool:
        return names_found(self.names, wanted) == len(wanted)

    def sample(self, position: int) -> list[str]:
        values = (record.get(self.names[position]) for _, record in self._head)
        return [str(value) for value in values if value is not None]

    def narrow(self, entries: Entries) -> None:
        """Have `select` give only these of its records."""
        self._entries = _flattened(entries)

    def select(
        self, columns: Mapping[str, str], header: bool | None, keep: Sequence[str] = ()
    ) -> Iterator[tuple[int, list[Any]]]:
        """As `Grid.select`. Records always have names, so `header` changes nothing."""
        if not self._head:
            return iter(())
        wanted = [
            (setting, self.names[locate(setting, column, self.names, self.file)])
            if is_position(column)
            else (setting, column)
            for setting, column in asked(columns, keep)
        ]
        chosen = [self._spelled(column) for _, column in wanted]
        self.kept = chosen[len(columns) :]
        self.layout = replace(
            self.layout, columns=dict(zip(columns, chosen, strict=False)), found=listing(self.names)
        )
        return self._values(wanted)

    def _spelled(self, column: str) -> str:
        found = matches(column, self.names)
        return self.names[found[0]] if len(found) == 1 else column

    def _values(self, wanted: list[tuple[str, str]]) -> Iterator[tuple[int, list[Any]]]:
        names: list[str] | None = None
        keys: list[str | list[str] | None] = []
        never_seen = dict.fromkeys(wanted)
        for line, values in self._entries:
            if list(values) != names:
                names = list(values)
                keys = [self._key(*each, names, line) for each in wanted]
                for each, key in zip(wanted, keys, strict=True):
                    if key:
                        never_seen.pop(each, None)
            yield line, [values[key] if type(key) is str else _inner(values, key) for key in keys]
        for setting, column in never_seen:
            locate(setting, column, self.names, self.file)

    def _key(self, setting: str, column: str, names: list[str], line: int) -> Any:
        """The name in a record with these; or None; or the gold's name and those within it."""
        if not matches(column, names):
            if setting in _GOLD:
                dots = (dot for name in names for dot in re.finditer(r"\.", name))
                parents = list(dict.fromkeys(dot.string[: dot.start()] for dot in dots))
                outer = [f"{parents[at]}." for at in matches(column, parents)][:1]
                return outer + [name for name in names if name.startswith(tuple(outer))]
            if self._sparse or (setting in _OPTIONAL and matches(column, self.names)):
                return None
        exact = name if (name := self._spelled(column)) in names else column
        key = names[locate(setting, exact, names, place(self.file, line))]
        return self._in_one_script(setting, column, key) if self._sparse else key

    def _in_one_script(self, setting: str, column: str, code: str) -> str | None:
        """`sr` fits sr-Latn and sr-Cyrl, and a model is to learn one. Regions may mix."""
        codes = self._codes.setdefault(column, [code])
        is_alike = script_of(code) == script_of(codes[0])
        if code not in codes:
            codes.append(code)
            fate = "are read with" if is_alike else "count as blank beside"
            log.warning(
                f"{self.file}: texts in {code} {fate} those in {codes[0]}. To read them alone, "
                f"add {setting}={code}."
            )
        if not is_alike:
            self.layout.revise("scripts stay apart")
        return code if is_alike else None


def _inner(values: dict[str, Any], key: Any) -> Any:
    if not key:
        return None if key is None else MISSING
    return {name.removeprefix(key[0]): values[name] for name in key[1:]}


def _flattened(entries: Entries) -> Entries:
    return ((line, _flatten(values)) for line, values in entries)


def _flatten(values: dict[str, Any]) -> dict[str, Any]:
    flat = {}
    for name, value in values.items():
        if isinstance(value, dict) and value:
            flat.update({f"{name}.{inner}": each for inner, each in _flatten(value).items()})
        else:
            flat[name] = value
    return flat
