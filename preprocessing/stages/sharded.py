"""What the stages for large corpora share. Their workers hold the text, and they hold hashes."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import ClassVar

import numpy as np

from heedful.preprocessing.cleaning.leaks import hits_of, leaking, linked
from heedful.preprocessing.cleaning.overlap import SHARE
from heedful.preprocessing.engines.base import Engine
from heedful.preprocessing.engines.cluster import ClusterEngine
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.stages.base import Stage
from heedful.preprocessing.stages.reading import Portion, SpooledInput
from heedful.preprocessing.storage.corpus import Corpus
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.shards import Facts
from heedful.preprocessing.storage.split import Split
from heedful.preprocessing.storage.spool import Record
from heedful.preprocessing.utils.arrays import Array
from heedful.preprocessing.utils.progress import track

_BLOCK_TOKENS = 2**23  # at most, of the stored records that are compared at a time


@dataclass(kw_only=True)
class ShardedStage(Stage):
    sides: ClassVar[tuple[str, ...]]  # the texts of a record
    overlap: ClassVar[float] = SHARE  # of the shorter text, from which two give each other away

    scheduler: str | None = None

    def engine(self, files: Sequence[Path]) -> Engine:
        return super().engine(files) if self.scheduler is None else ClusterEngine(self.scheduler)

    @abstractmethod
    def excluded_keys(self, file: Path) -> Iterable[int]:
        """Of a test set's texts. This runs in a worker."""

    @classmethod
    @abstractmethod
    def stored_texts(cls, folder: PreparedFolder, split: Split, rows: Array) -> list[list[str]]:
        """As the vocabulary spells them, for each side of these records."""

    @classmethod
    def validation_texts(cls, folder: PreparedFolder) -> list[str]:
        blocks = cls._stored_blocks(folder, folder.valid) if folder.valid else ()
        return [text for _, sides in blocks for text in chain(*sides) if text.strip()]

    @classmethod
    def records_holding(cls, folder: PreparedFolder, held: list[str]) -> Array:
        """The numbers of the training records that give away any of these `validation_texts`."""
        blocks = cls._stored_blocks(folder, folder.train)
        return leaking(held, [hits_of(held, sides, cls.overlap, at) for at, sides in blocks])

    @classmethod
    def trained_on(cls, folder: PreparedFolder, texts: list[str]) -> Array:
        """True for the texts that the training split holds, on any side and in any form."""
        held = folder.vocabulary.spell(*folder.vocabulary.encode_flat(texts))
        seen = np.zeros(len(held), bool)
        for _, sides in cls._stored_blocks(folder, folder.train):
            seen |= np.isin(*linked(held, sides, cls.overlap))
        return seen

    @classmethod
    def _stored_blocks(
        cls, folder: PreparedFolder, split: Split
    ) -> Iterator[tuple[int, list[list[str]]]]:
        size = _BLOCK_TOKENS // folder.settings["max_length"]
        for start in track(range(0, len(split), size), f"Comparing the texts of {folder.path}"):
            rows = np.arange(start, min(start + size, len(split)))
            yield start, cls.stored_texts(folder, split, rows)

    def corpus_of(self, draft: Draft, name: str, read: SpooledInput) -> Corpus:
        first = dict(zip(self.sides, read.first_texts, strict=False))
        draft.first_record = draft.first_record or first
        corpus = Corpus(draft, name, read.spools)
        draft.rows_read += len(corpus)
        return corpus

    def read_excluded(self, draft: Draft, pattern: str) -> Array:
        wholes = [Portion.whole([file]) for file in find_files(pattern)]
        done = draft.shards.run("exclude", self.for_workers()._write_excluded, wholes)
        return np.sort(np.concatenate([shard.array("keys", np.uint64) for shard in done]))

    def _write_excluded(self, folder: Path, whole: Portion) -> Facts:
        with whole.named_in_messages():
            keys = np.fromiter(self.excluded_keys(whole.files[0]), np.uint64)
        (folder / "keys").write_bytes(keys.data)
        return {}

    def sides_of(self, records: list[Record]) -> Sequence[Sequence[str]]:
        return list(zip(*records, strict=True))[: len(self.sides)]
