"""What the stages for large corpora share. Their workers hold the text, and they hold hashes."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from heedful.preprocessing.cleaning.selection import sample
from heedful.preprocessing.engines.base import Engine
from heedful.preprocessing.engines.cluster import ClusterEngine
from heedful.preprocessing.engines.local import LocalEngine
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.stages.base import Stage
from heedful.preprocessing.stages.reading import Portion, Read, text_bytes
from heedful.preprocessing.storage.corpus import Corpus, Slice, only
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.shards import Facts, Shards
from heedful.preprocessing.storage.spool import Spool, read_chunks
from heedful.preprocessing.tokenization.training import SAMPLE_CHARACTERS, count_words
from heedful.preprocessing.tokenization.vocabulary import TOKENIZER_FILE, Vocabulary
from heedful.preprocessing.utils.arrays import Array


@dataclass(frozen=True)
class Sample:
    """The text to train a vocabulary on. It is read where it is iterated, which is in a worker."""

    spools: list[Path]
    words: int  # of the whole corpus, if they decide the vocabulary's size
    sides: Sequence[int]

    def __iter__(self) -> Iterator[str]:
        records = (each for spool in self.spools for chunk in read_chunks(spool) for each in chunk)
        return (record[side] for record in records for side in self.sides)


@dataclass(kw_only=True)
class ShardedStage(Stage):
    sides: ClassVar[tuple[str, ...]]  # the texts of a record

    scheduler: str | None = None

    def engine(self, files: Sequence[Path]) -> Engine:
        if self.scheduler is not None:
            return ClusterEngine(self.scheduler)
        workers = self.worker_count(self.passes * sum(map(text_bytes, files)))
        return LocalEngine(workers) if workers > 1 else Engine()

    @property
    def passes(self) -> int:
        """The work, in encodings of the whole text."""
        return 1

    @abstractmethod
    def excluded_keys(self, file: Path) -> Iterable[int]:
        """Of a test set's texts. This runs in a worker."""

    def corpus_of(self, draft: Draft, name: str, read: Read) -> Corpus:
        first = dict(zip(self.sides, read.first_texts, strict=False))
        draft.first_record = draft.first_record or first
        corpus = Corpus(draft, name, read.spools)
        draft.rows_read += len(corpus)
        return corpus

    def read_excluded(self, draft: Draft, pattern: str) -> Array:
        wholes = [Portion.whole([file]) for file in find_files(pattern)]
        # A copy, because this one may hold a vocabulary, which would be sent with each task.
        done = draft.shards.run("exclude", replace(self)._write_excluded, wholes)
        return np.sort(np.concatenate([shard.array("keys", np.uint64) for shard in done]))

    def _write_excluded(self, folder: Path, whole: Portion) -> Facts:
        with whole.named_in_messages():
            keys = np.fromiter(self.excluded_keys(whole.files[0]), np.uint64)
        (folder / "keys").write_bytes(keys.data)
        return {}

    def sample(self, draft: Draft, corpus: Corpus) -> Sample:
        share = min(1, SAMPLE_CHARACTERS / max(1, corpus.characters))
        slices = corpus.slices(sample(corpus.in_train, share, self.seed))
        write = partial(_write_sample, counts_words=self.vocab_size is None)
        done = draft.shards.run("sample", write, slices, "Sampling")
        words = round(sum(shard.facts["words"] for shard in done) / share)
        return Sample([shard.folder / "sample" for shard in done], words, range(len(self.sides)))

    def train_on(self, draft: Draft, trainer: Callable[..., Vocabulary], on: Sample) -> Vocabulary:
        return self.train_vocabulary(partial(_train_in_worker, draft.shards, trainer), on, on.words)


def _write_sample(folder: Path, slice_: Slice, *, counts_words: bool) -> Facts:
    spool, words = Spool(folder / "sample"), 0
    for chunk, marks in slice_.chunks():
        sides = list(zip(*only(chunk, marks), strict=True))[:-2]
        if texts := tuple(" ".join(side).replace("\n", " ") for side in sides):
            spool.append(texts, sum(map(len, texts)))
            words += sum(map(count_words, texts)) if counts_words else 0
    spool.close()
    return {"words": words}


def _train_in_worker(
    shards: Shards, trainer: Callable[..., Vocabulary], texts: Sample, **options: Any
) -> Vocabulary:
    step = "vocabulary" + "".join(map(str, texts.sides))
    (shard,) = shards.run(step, _write_vocabulary, [partial(trainer, texts, **options)])
    return Vocabulary.load(shard.folder / TOKENIZER_FILE)


def _write_vocabulary(folder: Path, train: Callable[[], Vocabulary]) -> Facts:
    train().save(folder / TOKENIZER_FILE)
    return {}
