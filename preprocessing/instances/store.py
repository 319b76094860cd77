"""A whole corpus as ids in files, so that a random sentence can come from anywhere in it.

A part is a document, or a stretch of a long one. The coordinator holds three numbers for each.
"""

import tempfile
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from heedful.preprocessing.instances.sentences import SentenceEncoder
from heedful.preprocessing.storage.assembly import assemble
from heedful.preprocessing.storage.corpus import TRAIN, Corpus, Dropped, Slice, only
from heedful.preprocessing.storage.shards import Facts, Shard, Shards
from heedful.preprocessing.tokenization.shared import SharedVocabulary
from heedful.preprocessing.utils.arrays import Array, blocks_of, index_type, offsets_of, ranges

RUN_TOKENS = 2**16
_GAP_TOKENS = 256  # reading past so many is cheaper than another request


@dataclass(frozen=True, kw_only=True)
class StoreWriter:
    """Encodes a slice of a corpus into a shard. It runs in the workers."""

    shared: SharedVocabulary
    whole_word: bool
    longest: int
    language: str | None

    def __call__(self, folder: Path, slice_: Slice) -> Facts:
        vocabulary, characters = self.shared.vocabulary, Counter[str]()
        encode, parts = SentenceEncoder(vocabulary, self.whole_word, self.longest, self.language), 0
        with Dropped(folder, ["text"]) as dropped, ExitStack() as stack:
            names = ("ids", "word_starts", "offsets", "sizes")
            files = {name: stack.enter_context((folder / name).open("wb")) for name in names}
            for chunk, fates in slice_.chunks():
                dropped.as_decided(chunk, fates)
                kept = only(chunk, fates == TRAIN)
                ids, word_starts, lengths, counts, found = encode([text for text, _, _ in kept])
                dropped.add("blank", kept, counts == 0)
                characters += found
                parts += int(np.count_nonzero(counts))
                files["ids"].write(ids.tobytes())
                files["word_starts"].write(b"" if word_starts is None else word_starts.tobytes())
                # Each part's offsets start at 0, so a shard need not know what comes before it.
                offsets, bounds = offsets_of(lengths), offsets_of(counts)
                entries = counts + (counts > 0)
                own = offsets[ranges(bounds[:-1], entries)] - offsets[bounds[:-1]].repeat(entries)
                files["offsets"].write(own.astype(np.int32).tobytes())
                sizes = np.zeros((len(chunk), 2), np.int32)  # sentences and tokens
                sizes[fates == TRAIN] = np.column_stack([counts, np.diff(offsets[bounds])])
                files["sizes"].write(sizes.tobytes())
        return {"parts": parts, "characters": characters, "dropped": dropped.counts}


class TokenFiles(NamedTuple):
    ids: Path
    word_starts: Path | None

    def read(self, starts: Array, lengths: Array) -> tuple[Array, Array | None, Array]:
        """The ids and word starts that hold these spans, and where each span starts among them.

        Read and not mapped, since a cluster's limit on memory counts the mapped pages.
        """
        order = np.argsort(starts)
        begins, ends = starts[order], np.maximum.accumulate((starts + lengths)[order])
        opens = np.append(True, begins[1:] > ends[:-1] + _GAP_TOKENS)
        firsts = begins[opens]
        sizes = ends[np.append(opens[1:], True)] - firsts
        places = np.empty_like(starts)
        places[order] = begins + (offsets_of(sizes)[:-1] - firsts)[opens.cumsum() - 1]
        word_starts = _read(self.word_starts, np.int8, firsts, sizes) if self.word_starts else None
        return _read(self.ids, np.int32, firsts, sizes), word_starts, places


class PartTable(NamedTuple):
    """The parts of one split, as planners read them."""

    file: Path  # int64 rows: first token, first offset, document, the split's sentences before it
    offsets: Path  # int32: each part's sentence boundaries, from 0 to its tokens
    runs: list[range]  # of parts, each with about RUN_TOKENS
    tokens: int


class SentenceStore:
    def __init__(self, shards: Shards, encoded: list[Shard], corpus: Corpus) -> None:
        """`encoded` are a `StoreWriter`'s. A record's second key is 1 if it opens a document."""
        count = sum(shard.facts["parts"] for shard in encoded)
        self.sentences, self.tokens = np.empty(count, np.int32), np.empty(count, np.int32)
        self.documents = np.empty(count, index_type(count))  # numbered from 0, with no gap
        start, opened, latest, document = 0, 0, -1, -1
        for shard, (_, opens) in zip(encoded, corpus.keys(), strict=True):
            sentences, tokens = shard.array("sizes", np.int32).reshape(-1, 2).T
            numbers = opened + opens.astype(np.int64).cumsum()  # which count dropped ones too
            opened, filled = numbers[-1], sentences > 0
            if len(numbers := numbers[filled]):
                own = slice(start, start + len(numbers))
                self.sentences[own], self.tokens[own] = sentences[filled], tokens[filled]
                self.documents[own] = document + (np.diff(numbers, prepend=latest) > 0).cumsum()
                start, latest, document = own.stop, numbers[-1], int(self.documents[own.stop - 1])
        has_words = any(shard.sizes["word_starts"] for shard in encoded)
        word_starts = assemble(shards, encoded, "word_starts") if has_words else None
        self.files = TokenFiles(assemble(shards, encoded, "ids"), word_starts)
        self._offsets, self._scratch = assemble(shards, encoded, "offsets"), shards.scratch

    def __len__(self) -> int:
        return len(self.documents)

    def document_tokens(self, documents: Array) -> Array:
        documents = documents.astype(self.documents.dtype)
        ends = (np.searchsorted(self.documents, documents + step).tolist() for step in (0, 1))
        return np.array([self.tokens[a:b].sum() for a, b in zip(*ends, strict=True)], np.int64)

    def table(self, chosen: Array) -> PartTable:
        """It ends with a row for no part, which has the count of all sentences."""
        path, bounds = Path(tempfile.mkdtemp(dir=self._scratch), "parts"), {0}
        token = offset = before = covered = parts = 0
        with path.open("wb") as file:
            for block in blocks_of(len(self)):
                sentences, tokens, own = self.sentences[block], self.tokens[block], chosen[block]
                starts, firsts = token + offsets_of(tokens), offset + offsets_of(sentences + 1)
                befores = before + offsets_of(sentences[own])
                rows = starts[:-1][own], firsts[:-1][own], self.documents[block][own], befores[:-1]
                file.write(np.column_stack(rows).tobytes())
                ends = covered + offsets_of(tokens[own])
                bounds.update((parts + 1 + np.flatnonzero(np.diff(ends // RUN_TOKENS))).tolist())
                token, offset, before, covered = starts[-1], firsts[-1], befores[-1], ends[-1]
                parts += len(ends) - 1
            file.write(np.array([token, offset, len(self), before], np.int64).tobytes())
        runs = [range(*ends) for ends in pairwise(sorted({*bounds, parts}))]
        return PartTable(path, self._offsets, runs, int(covered))


def _read(path: Path, dtype: type, starts: Array, lengths: Array) -> Array:
    size, runs = np.dtype(dtype).itemsize, []
    with path.open("rb", buffering=0) as file:
        for start, length in zip((starts * size).tolist(), (lengths * size).tolist(), strict=True):
            file.seek(start)
            runs.append(file.read(length))
    return np.frombuffer(b"".join(runs), dtype, lengths.sum())
