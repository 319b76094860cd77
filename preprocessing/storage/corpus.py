"""A corpus that has been read into spools. The coordinator holds one byte for each record."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import compress
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from heedful.preprocessing.readers.memories import LEFT_OUT_REASONS
from heedful.preprocessing.storage.assembly import assemble
from heedful.preprocessing.storage.draft import DROPPED_FILE, Draft, dropped_line, open_dropped
from heedful.preprocessing.storage.shards import Shard
from heedful.preprocessing.storage.spool import Record, Spooled, read_chunks
from heedful.preprocessing.utils.arrays import Array

# What becomes of a record: its split, or the reason for which it is dropped before encoding.
FATES: tuple[str, ...] = (
    "train",
    "valid",
    "blank",
    "copy_of_source",
    "duplicate",
    "in_test_set",
    "in_validation",
)
SCORED = ("wrong_language", "misaligned")  # the task that scores these writes them out
FATES += LEFT_OUT_REASONS + SCORED
TRAIN, VALID = 0, 1


class Slice(NamedTuple):
    """A spool and a mark for each of its records, as a task gets them."""

    spool: Spooled
    marks_file: Path
    start: int

    def chunks(self) -> Iterator[tuple[list[Record], Array]]:
        marks = np.fromfile(self.marks_file, np.uint8, self.spool.records, offset=self.start)
        chunks = read_chunks(self.spool.path, self.spool.offset)
        while len(marks):
            chunk = next(chunks)
            yield chunk, marks[: len(chunk)]
            marks = marks[len(chunk) :]


class Corpus:
    def __init__(self, draft: Draft, name: str, spools: Sequence[Spooled]) -> None:
        self.name = name  # as it was typed
        self.characters = sum(spool.characters for spool in spools)
        self.fates = np.full(sum(spool.records for spool in spools), TRAIN, np.uint8)
        self._draft, self._spools = draft, spools

    def __len__(self) -> int:
        return len(self.fates)

    @property
    def in_train(self) -> Array:
        chosen: Array = self.fates == TRAIN
        return chosen

    def keys(self) -> Iterator[Array]:
        """The (2, records) keys of each slice."""
        return (np.fromfile(each.keys_file, np.uint64).reshape(-1, 2).T for each in self._spools)

    def by_keys(self, function: Callable[[Array, Array], Array]) -> Array:
        """A value for each record, from its two keys. They stay on the disk."""
        values, start = np.zeros(0, bool), 0
        for keys in self.keys():
            found = function(*keys)
            values = values if start else np.empty(len(self), found.dtype)
            values[start : start + len(found)] = found
            start += len(found)
        return values

    def drop(self, reason: str, chosen: Array) -> None:
        """Those that are still in training. The task that encodes a slice writes them out."""
        chosen = chosen & self.in_train
        self.fates[chosen] = FATES.index(reason)
        self._draft.dropped += Counter({reason: int(np.count_nonzero(chosen))})

    def slices(self, marks: Array) -> list[Slice]:
        file = Path(tempfile.mkdtemp(dir=self._draft.scratch), "marks")
        file.write_bytes(marks.view(np.uint8).data)
        starts = np.cumsum([0, *(spool.records for spool in self._spools)]).tolist()
        return [Slice(spool, file, at) for spool, at in zip(self._spools, starts, strict=False)]


class Dropped(ExitStack):
    """A shard's part of the dropped records, in a file for each reason."""

    def __init__(self, folder: Path, columns: Sequence[str]) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()  # of those that the coordinator does not know of
        self._folder, self._columns = folder, columns
        self._files: dict[str, TextIO] = {}

    def as_decided(self, records: list[Record], fates: Array) -> None:
        for index in np.flatnonzero((fates > VALID) & (fates < FATES.index(SCORED[0]))).tolist():
            self._write(FATES[fates[index]], records[index])

    def add(self, reason: str, records: list[Record], chosen: Array, **figures: Array) -> None:
        for at in np.flatnonzero(chosen).tolist():
            self.counts[reason] += 1
            self._write(reason, records[at], **{x: each[at].item() for x, each in figures.items()})

    def _write(self, reason: str, record: Record, **figures: float) -> None:
        if reason not in self._files:
            self._files[reason] = self.enter_context(open_dropped(self._folder / f"{reason}.jsonl"))
        *texts, file, line = record
        content = dict(zip(self._columns, texts, strict=True)) | figures
        self._files[reason].write(dropped_line(reason, file, line, content))


def assemble_dropped(draft: Draft, parts: Sequence[Shard]) -> None:
    """The parts' facts have the `Dropped.counts`."""
    counts = sum((Counter(part.facts["dropped"]) for part in parts), Counter[str]())
    draft.dropped.update(dict(sorted(counts.items())))
    names = (f"{reason}.jsonl" for reason in draft.dropped)
    assemble(draft.shards, parts, *names, to=draft.path / DROPPED_FILE)


def only(records: list[Record], chosen: Array) -> list[Record]:
    return list(compress(records, chosen.tolist()))
