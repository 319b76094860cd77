"""A table whose records name their own values, as JSON, Parquet and TMX have."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any

from heedful.preprocessing.readers.columns import is_position, locate, matches
from heedful.preprocessing.readers.files import place
from heedful.preprocessing.readers.formats import HEAD_ROWS

Entries = Iterator[tuple[int, dict[str, Any]]]  # a record's line or number, and its values


class Records:
    """Read once, with `select`. A nested value has a dotted name, such as translation.en."""

    def __init__(self, file: str, entries: Entries, *, sparse: bool = False) -> None:
        """In a `sparse` table a record may lack a column, which then has no value there."""
        self.file = file
        self._sparse = sparse
        self._rest = ((line, _flatten(values)) for line, values in entries)
        self._head = list(islice(self._rest, HEAD_ROWS))
        self.names = list(dict.fromkeys(name for _, values in self._head for name in values))

    def select(
        self, columns: Mapping[str, str], header: bool | None
    ) -> Iterator[tuple[int, list[Any]]]:
        """As `Grid.select`. Records always have names, so `header` changes nothing."""
        if not self._head:
            return
        wanted = {
            setting: self.names[locate(setting, column, self.names, self.file)]
            if is_position(column)
            else column
            for setting, column in columns.items()
        }
        names: list[str] | None = None
        keys: list[str | None] = []
        never_seen = dict(wanted)
        for line, values in chain(self._head, self._rest):
            if list(values) != names:
                names, keys = list(values), []
                for setting, column in wanted.items():
                    if self._sparse and not matches(column, names):
                        keys.append(None)
                    else:
                        keys.append(names[locate(setting, column, names, place(self.file, line))])
                        never_seen.pop(setting, None)
            yield line, [None if key is None else values[key] for key in keys]
        for setting, column in never_seen.items():
            locate(setting, column, self.names, self.file)


def _flatten(values: dict[str, Any]) -> dict[str, Any]:
    flat = {}
    for name, value in values.items():
        if isinstance(value, dict) and value:
            flat.update({f"{name}.{inner}": each for inner, each in _flatten(value).items()})
        else:
            flat[name] = value
    return flat
