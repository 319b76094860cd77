"""What the readers found in a command's files: how each was read, and which rows were unusable."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class FileLayout:
    """How one file was read."""

    file: str
    format: str
    columns: dict[str, str] = field(default_factory=dict)  # by setting; positions, with no header
    found: str = ""  # all of its columns, for a message
    partner: str | None = None  # the file of its targets
    languages: list[str] | None = None  # of source and target, where names tell them
    revisions: list[str] = field(default_factory=list)  # its copies share them

    def revise(self, how: str) -> None:
        """As `Account.revise`, for a reader that has no account, as in a worker."""
        if how not in self.revisions:
            self.revisions.append(how)

    @property
    def kind(self) -> dict[str, Any]:
        """What a model keeps of it: no path, and no text of the data."""
        return {"format": self.format, "columns": self.columns, "languages": self.languages}


class Account:
    def __init__(self, earlier: Iterable[FileLayout] = ()) -> None:
        self.groups: dict[str, list[FileLayout]] = {}  # the files that were read alike, in order
        self.dropped: Counter[str] = Counter()  # rows, by reason
        self.changed: Counter[str] = Counter()  # what was cut or repaired, by kind
        self.revisions: list[str] = []  # they enter the fingerprint
        for layout in earlier:
            self.add_layout(layout)

    @property
    def kinds(self) -> list[FileLayout]:
        """The first file of each group."""
        return [group[0] for group in self.groups.values()]

    def add_layout(self, layout: FileLayout) -> None:
        self.groups.setdefault(repr(layout.kind), []).append(layout)

    def drop(self, reason: str, file: str, line: int, **content: Any) -> None:
        """Account for a row that was read and is not kept."""
        self.dropped[reason] += 1

    def revise(self, how: str) -> None:
        """Say that the records differ from an earlier heedful's, so that no run mixes the two."""
        if how not in self.revisions:
            self.revisions.append(how)

    def warn_of_dropped(self, name: str) -> None:
        """For a command that has no summary."""
        for reason, count in self.dropped.items():
            log.warning(f"Rows of {name} that are left out: {count:,} {reason.replace('_', ' ')}.")
        for kind, count in (+self.changed).items():
            log.warning(f"Changed in {name}: {count:,} {kind.replace('_', ' ')}.")
