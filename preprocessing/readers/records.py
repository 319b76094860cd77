"""A table whose records name their own values, as JSON, Parquet and TMX have."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from heedful.preprocessing.readers.account import FileLayout
from heedful.preprocessing.readers.columns import asked, is_position, listing, locate, matches
from heedful.preprocessing.readers.files import place
from heedful.preprocessing.readers.formats import HEAD_ROWS, MEMORY_FORMATS
from heedful.preprocessing.readers.header import Wanted, names_found

Entries = Iterator[tuple[int, dict[str, Any]]]  # a record's line or number, and its values

_OPTIONAL = ("keep", "spans", "is_impossible")  # settings whose column some records may lack


class Records:
    """Read once, with `select`. A nested value has a dotted name, such as translation.en."""

    def __init__(self, file: str, format: str, entries: Entries) -> None:
        self.file = file
        self.layout = FileLayout(file=file, format=format)
        self.kept: list[str] = []
        self._sparse = format in MEMORY_FORMATS  # a record may lack a column
        rest = _flattened(entries)
        self._head = list(islice(rest, HEAD_ROWS))
        self._entries: Entries = chain(self._head, rest)
        self.names = list(dict.fromkeys(name for _, values in self._head for name in values))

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
        keys: list[str | None] = []
        never_seen = dict.fromkeys(wanted)
        for line, values in self._entries:
            if list(values) != names:
                names, keys = list(values), []
                for setting, column in wanted:
                    may_lack = self._sparse or (
                        setting in _OPTIONAL and matches(column, self.names)
                    )
                    if may_lack and not matches(column, names):
                        keys.append(None)
                        continue
                    exact = name if (name := self._spelled(column)) in values else column
                    keys.append(names[locate(setting, exact, names, place(self.file, line))])
                    never_seen.pop((setting, column), None)
            yield line, [None if key is None else values[key] for key in keys]
        for setting, column in never_seen:
            locate(setting, column, self.names, self.file)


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
