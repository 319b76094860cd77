"""Training a vocabulary on a sample of the corpus, in workers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from heedful.preprocessing.storage.corpus import Slice, only
from heedful.preprocessing.storage.shards import Facts, Shard, Shards
from heedful.preprocessing.storage.spool import CHUNK_CHARACTERS, Record, Spool, read_chunks
from heedful.preprocessing.tokenization.loading import load_vocabulary
from heedful.preprocessing.tokenization.training import count_words
from heedful.preprocessing.tokenization.vocabulary import TOKENIZER_FILE, Vocabulary

Sides = Callable[[list[Record]], Sequence[Sequence[str]]]  # the texts of records, by side


@dataclass(frozen=True)
class Sample:
    """The text to train a vocabulary on. It is read where it is iterated, which is in a worker."""

    spools: list[Path]
    words: int  # of the whole corpus, if they decide the vocabulary's size
    side: int | None = None  # None is all

    def __iter__(self) -> Iterator[str]:
        records = (each for spool in self.spools for chunk in read_chunks(spool) for each in chunk)
        if self.side is None:
            return (text for record in records for text in record)
        return (record[self.side] for record in records)


def write_sample(sides: Sides, counts_words: bool, folder: Path, slice_: Slice) -> Facts:
    spool, words = Spool(folder / "sample"), 0
    for chunk, marks in slice_.chunks():
        if texts := tuple(" ".join(side).replace("\n", " ") for side in sides(only(chunk, marks))):
            spool.append(texts, sum(map(len, texts)))
            words += sum(map(count_words, texts)) if counts_words else 0
    spool.close()
    return {"words": words}


def copied(shards: Shards, step: str, slices: Sequence[Slice]) -> list[Shard]:
    """The texts of the marked records, for `read_copies`."""
    return shards.run(step, _copy, slices)


def write_copies(folder: Path, chunks: Iterable[list[Record]]) -> Facts:
    spool, count = Spool(folder / "copies"), 0
    for chunk in chunks:
        spool.append(tuple(chunk), CHUNK_CHARACTERS)  # which writes it at once
        count += len(chunk)
    return {"records": count}


def read_copies(copies: Sequence[Shard]) -> Iterator[Record]:
    return (each for x in copies for (chunk,) in read_chunks(x.folder / "copies") for each in chunk)


def _copy(folder: Path, slice_: Slice) -> Facts:
    return write_copies(folder, ([x[:-2] for x in only(*chunk)] for chunk in slice_.chunks()))


def train_in_worker(
    shards: Shards, trainer: Callable[[Sample], Vocabulary], sample: Sample
) -> Vocabulary:
    step = "vocabulary" if sample.side is None else f"vocabulary{sample.side}"
    (shard,) = shards.run(step, _write_vocabulary, [partial(trainer, sample)])
    return load_vocabulary(shard.folder / TOKENIZER_FILE)


def _write_vocabulary(folder: Path, train: Callable[[], Vocabulary]) -> Facts:
    train().save(folder / TOKENIZER_FILE)
    return {}
