"""What the stages for large corpora share. Their workers hold the text, and they hold hashes."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import ClassVar

import numpy as np

from heedful.preprocessing.cleaning.leaks import hits_of, leaking, linked
from heedful.preprocessing.cleaning.overlap import SHARE
from heedful.preprocessing.cleaning.selection import among
from heedful.preprocessing.engines.base import Engine
from heedful.preprocessing.engines.cluster import ClusterEngine
from heedful.preprocessing.limits import MAX_HELD_CHARACTERS
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.stages.base import Stage
from heedful.preprocessing.stages.reading import Portion, SpooledInput
from heedful.preprocessing.stages.sampling import copied, read_copies, write_copies
from heedful.preprocessing.storage.corpus import VALID, Corpus, Slice, only
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.shards import Facts, Shard
from heedful.preprocessing.storage.split import Split
from heedful.preprocessing.storage.spool import Record
from heedful.preprocessing.utils.arrays import Array, offsets_of, spread
from heedful.preprocessing.utils.progress import track

_EXCLUDED_AT_ONCE = 100
_BLOCK_TOKENS = 2**23  # at most, of the stored records that are compared at a time


@dataclass(kw_only=True)
class ShardedStage(Stage):
    sides: ClassVar[tuple[str, ...]]  # the texts of a record
    key_of: ClassVar[Callable[[str], int]]  # as the reader keys a text
    overlap: ClassVar[float] = SHARE  # of the shorter text, from which two give each other away

    scheduler: str | None = None

    def engine(self, files: Sequence[Path]) -> Engine:
        return super().engine(files) if self.scheduler is None else ClusterEngine(self.scheduler)

    @abstractmethod
    def excluded_texts(self, file: Path) -> Iterable[str]:
        """Those of a test set. This runs in a worker."""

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
        hits = [hits_of(held, sides, cls.overlap, start) for start, sides in blocks]
        return np.unique(leaking(held, hits)[0])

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

    def drop_excluded(self, draft: Draft, corpus: Corpus, pattern: str) -> None:
        wholes = [Portion.whole([file]) for file in find_files(pattern)]
        done = draft.shards.run("exclude", self.for_workers()._write_excluded, wholes)
        keys = np.fromiter((type(self).key_of(text) for (text,) in read_copies(done)), np.uint64)
        sides = len(self.sides)
        same = corpus.by_keys(lambda *both: np.any([among(x, keys) for x in both[:sides]], axis=0))
        corpus.drop("in_test_set", self._with_leaks(draft, "exclude", corpus, done, same))
        if not corpus.in_train.any():
            raise self.nothing_left(draft)

    def drop_validated(self, draft: Draft, corpus: Corpus, valid: Corpus) -> None:
        """Drop what gives away a given validation file."""
        held = copied(draft.shards, "held", valid.slices(valid.fates <= VALID))
        same = among(*(each.by_keys(lambda first, _: first) for each in (corpus, valid)))
        leaks = self._with_leaks(draft, "valid", corpus, held, same)
        self.drop_overlap(corpus.in_train, leaks, partial(corpus.drop, "in_validation"))

    def find_leaks(
        self, draft: Draft, step: str, corpus: Corpus, held: list[Shard]
    ) -> tuple[Array, Array]:
        """What `leaking` gives, with the training records numbered among themselves."""
        find = partial(self.for_workers()._write_hits, held)
        done = draft.shards.run(f"leaks-{step}", find, corpus.slices(corpus.in_train), "Comparing")
        starts = offsets_of(np.array([shard.facts["records"] for shard in done]))
        hits = [np.load(shard.folder / "hits.npy") for shard in done]
        for each, start in zip(hits, starts, strict=False):
            each[:, 0] += start
        if sum(map(len, texts := _texts_of(held))) > MAX_HELD_CHARACTERS:
            draft.notes.append(
                f"Past their first {MAX_HELD_CHARACTERS:,} characters, validation and test texts "
                "were looked for only as they are written."
            )
        return leaking(texts, hits)

    def _with_leaks(
        self, draft: Draft, step: str, corpus: Corpus, held: list[Shard], same: Array
    ) -> Array:
        """`same` are the records that have a held text as it is written."""
        leaks = spread(self.find_leaks(draft, step, corpus, held)[0], corpus.in_train)
        if np.any(leaks & ~same):
            draft.revise("leaks are dropped")
        return np.asarray(leaks | same)

    def _write_hits(self, held: list[Shard], folder: Path, slice_: Slice) -> Facts:
        records = [record for chunk in slice_.chunks() for record in only(*chunk)]
        sides = self.sides_of(records) or [()] * len(self.sides)
        np.save(folder / "hits", hits_of(_texts_of(held), sides, self.overlap, 0))
        return {"records": len(records)}

    def _write_excluded(self, folder: Path, whole: Portion) -> Facts:
        with whole.named_in_messages():
            texts = zip(self.excluded_texts(whole.files[0]))
            return write_copies(folder, iter(lambda: list(islice(texts, _EXCLUDED_AT_ONCE)), []))

    def sides_of(self, records: list[Record]) -> Sequence[Sequence[str]]:
        return list(zip(*records, strict=True))[: len(self.sides)]


def _texts_of(held: list[Shard]) -> list[str]:
    texts, room = dict[str, None](), MAX_HELD_CHARACTERS
    for text in chain.from_iterable(read_copies(held)):
        if text.strip() and text not in texts:
            texts[text], room = None, room - len(text)
        if room < 0:
            break
    return list(texts)
