"""Reading the input in shards, which its files and their sizes fix."""

import logging
import math
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account, FileLayout
from heedful.preprocessing.readers.files import COMPRESSION_SUFFIXES, split_sheet
from heedful.preprocessing.readers.lines import WHOLE, Stretch
from heedful.preprocessing.readers.stretches import Reader, Survey, divide, survey
from heedful.preprocessing.storage.shards import Facts, Shards
from heedful.preprocessing.storage.spool import Record, Spool, Spooled
from heedful.preprocessing.utils.log_levels import holding_warnings

log = logging.getLogger(__name__)

# A shard's size grows with the root of the input's, and so does their number: 1 GB gives 250
# shards of 4 MB, and 100 GB gives 2,500 of 40 MB.
SMALLEST_SHARD_BYTES = 2_000_000
_GROWTH_BYTES = 16_000
_USUAL_EXPANSION = 4
_FIRST_RECORD_CHARACTERS = 200  # more than the report shows

# From what a reader gives and its file's name: each record, its characters and its two keys.
Keyed = Iterator[tuple[Record, int, tuple[int, int]]]
Keying = Callable[[Iterable[Any], str], Keyed]


class Portion(NamedTuple):
    """A file or aligned ones, whole or a stretch of each."""

    names: tuple[str, ...]  # as the user knows them
    files: tuple[Path, ...]  # absolute, since a worker may stand in another folder
    stretches: tuple[Stretch, ...]

    @classmethod
    def whole(cls, files: Sequence[Path]) -> "Portion":
        absolute = tuple(file.absolute() for file in files)
        return cls(tuple(map(str, files)), absolute, (WHOLE,) * len(files))

    @contextmanager
    def named_in_messages(self) -> Iterator[None]:
        def renamed(message: str) -> str:
            for file, name in zip(self.files, self.names, strict=True):
                message = message.replace(str(file), name)
            return message

        try:
            with holding_warnings() as warnings:
                yield
        except InputError as error:
            raise InputError(renamed(str(error))) from None
        finally:
            for warning in warnings:
                log.warning("%s", renamed(warning))


class SpooledInput(NamedTuple):
    spools: list[Spooled]
    layouts: list[FileLayout]
    first_texts: list[str]
    divides_documents: bool


def shard_size(in_all: int) -> int:
    return max(SMALLEST_SHARD_BYTES, math.isqrt(in_all * _GROWTH_BYTES))


def text_bytes(file: Path) -> int:
    """A guess, for a file that is packed."""
    file = split_sheet(file)[0]
    if file.is_dir():
        return sum(map(text_bytes, file.iterdir()))
    is_packed = file.suffix.lower() in (*COMPRESSION_SUFFIXES, ".parquet", ".xlsx")
    return file.stat().st_size * (_USUAL_EXPANSION if is_packed else 1)


@dataclass(frozen=True, kw_only=True)
class ShardReader:
    reader: Reader
    keying: Keying
    # The files that were read before, if they decide how a table is read.
    earlier: Sequence[FileLayout] | None = None

    def run(self, shards: Shards, step: str, inputs: Sequence[Sequence[Path]]) -> SpooledInput:
        wholes = list(map(Portion.whole, inputs))
        sizes = [sum(map(text_bytes, files)) for files in inputs]
        shard_bytes = shard_size(sum(sizes))
        groups = self._grouped(shards, step, wholes, sizes, shard_bytes)
        jobs = list(zip(groups, self._earlier(shards, step, wholes, groups), strict=True))
        done = shards.run(f"read-{step}", partial(self._read, shard_bytes), jobs, "Reading")
        layouts = [FileLayout(**layout) for shard in done for layout in shard.facts["layouts"]]
        layouts[0].revisions.extend(how for shard in done for how in shard.facts["revisions"])
        return SpooledInput(
            [Spooled(x.folder / name, *sizes) for x in done for name, *sizes in x.facts["spools"]],
            layouts,
            next(filter(None, (shard.facts["first_texts"] for shard in done)), []),
            any(group[0].stretches[0].starts_in_document for group in groups),
        )

    def _grouped(
        self, shards: Shards, step: str, wholes: list[Portion], sizes: list[int], shard_bytes: int
    ) -> list[list[Portion]]:
        """A shard has a stretch of a large file, or as many whole ones as fill it."""
        counts = [size // shard_bytes if size >= 2 * shard_bytes else 0 for size in sizes]
        blocks = [
            (whole, block, count)
            for whole, count in zip(wholes, counts, strict=True)
            for block in range(count)
        ]
        surveyed = iter(shards.run(f"survey-{step}", self._survey, blocks, "Counting lines"))
        groups: list[list[Portion]] = []
        room = 0
        for whole, size, count in zip(wholes, sizes, counts, strict=True):
            surveys = [
                [Survey(*x) for x in each.facts["files"]] for each in islice(surveyed, count)
            ]
            if surveys and all(surveys):
                groups += ([whole._replace(stretches=each)] for each in divide(surveys))
                room = 0
                continue
            if room <= 0 or size >= shard_bytes:
                groups.append([])
                room = shard_bytes
            groups[-1].append(whole)
            room -= size
        return groups

    def _earlier(
        self, shards: Shards, step: str, wholes: list[Portion], groups: list[list[Portion]]
    ) -> list[list[FileLayout]]:
        """For each group, the kinds of file before it. One task looks at their first lines."""
        places = {whole.files: place for place, whole in enumerate(wholes)}
        firsts = [places[group[0].files] for group in groups]
        if self.earlier is None or not firsts[-1]:
            return [list(self.earlier or ())] * len(groups)
        (shard,) = shards.run(f"kinds-{step}", self._kinds, [wholes[: firsts[-1]]])
        found = [(place, FileLayout(**layout)) for place, layout in shard.facts["kinds"]]
        return [[*self.earlier, *(x for at, x in found if at < first)] for first in firsts]

    # The rest runs in the workers.

    def _survey(self, folder: Path, job: tuple[Portion, int, int]) -> Facts:
        whole, block, blocks = job
        with holding_warnings():  # reading gives them too
            return {"files": survey(self.reader, whole.files, block, blocks)}

    def _kinds(self, folder: Path, wholes: list[Portion]) -> Facts:
        account, kinds = Account(self.earlier or ()), []
        for place, whole in enumerate(wholes):
            with whole.named_in_messages():
                layout = self._open(whole, account)[0]
            if layout is account.kinds[-1]:
                kinds.append((place, asdict(layout)))
        return {"kinds": kinds}

    def _read(
        self, shard_bytes: int, folder: Path, job: tuple[list[Portion], list[FileLayout]]
    ) -> Facts:
        portions, earlier = job
        account, layouts = Account(earlier), []
        spools = _Spools(folder, most_characters=shard_bytes * 3 // 2)
        for portion in portions:
            with portion.named_in_messages():
                layout, records = self._open(portion, account)
                spools.extend(self.keying(records, portion.names[0]))
                if portion.stretches[0].first == 1:
                    layouts.append(asdict(layout))
        facts = {"spools": spools.close(), "layouts": layouts, "first_texts": spools.first_texts}
        return facts | {"revisions": layout.revisions}  # a later stretch gives no layout

    def _open(self, portion: Portion, account: Account) -> tuple[FileLayout, Iterator[Any]]:
        layout, records = self.reader.open(portion.files, portion.stretches, account.kinds)
        layout = replace(layout, file=portion.names[0], partner=layout.partner and portion.names[1])
        account.add_layout(layout)
        return layout, records


class _Spools:
    """Several for a large file that cannot be divided, so that later steps can share it out."""

    def __init__(self, folder: Path, most_characters: int) -> None:
        self.first_texts: list[str] = []
        self._folder, self._most_characters = folder, most_characters
        self._closed: list[tuple[str, int, int]] = []
        self._spool, self._keys = Spool(folder / "0"), array("Q")

    def extend(self, keyed: Keyed) -> None:
        for record, characters, keys in keyed:
            if not self.first_texts:
                self.first_texts = [text[:_FIRST_RECORD_CHARACTERS] for text in record[:-2]]
            self._spool.append(record, characters)
            self._keys.extend(keys)
            if self._spool.characters >= self._most_characters:
                self._spool, self._keys = Spool(self._folder / str(len(self.close()))), array("Q")

    def close(self) -> list[tuple[str, int, int]]:
        """The name, the records and the characters of each."""
        if self._keys:
            spooled = Spooled(self._spool.close(), len(self._keys) // 2, self._spool.characters)
            spooled.keys_file.write_bytes(self._keys)
            self._closed.append((spooled.path.name, spooled.records, spooled.characters))
        return self._closed
