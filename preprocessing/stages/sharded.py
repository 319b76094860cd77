"""What the stages for large corpora share. Their workers hold the text, and they hold hashes."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from heedful.preprocessing.engines.base import Engine
from heedful.preprocessing.engines.cluster import ClusterEngine
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.stages.base import Stage
from heedful.preprocessing.stages.reading import Portion, SpooledInput
from heedful.preprocessing.storage.corpus import Corpus
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.shards import Facts
from heedful.preprocessing.storage.spool import Record
from heedful.preprocessing.utils.arrays import Array


@dataclass(kw_only=True)
class ShardedStage(Stage):
    sides: ClassVar[tuple[str, ...]]  # the texts of a record

    scheduler: str | None = None

    def engine(self, files: Sequence[Path]) -> Engine:
        return super().engine(files) if self.scheduler is None else ClusterEngine(self.scheduler)

    @abstractmethod
    def excluded_keys(self, file: Path) -> Iterable[int]:
        """Of a test set's texts. This runs in a worker."""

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
