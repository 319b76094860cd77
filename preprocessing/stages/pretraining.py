"""Instances for BERT's masked-LM and next-sentence tasks, from documents."""

import itertools
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from random import Random
from typing import ClassVar, NamedTuple

import numpy as np

from heedful.preprocessing.cleaning.selection import (
    DEFAULT_VALID_RECORDS,
    among,
    document_key,
    repeats,
    sample,
    validation_count,
)
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.instances.builder import Builder, schema
from heedful.preprocessing.instances.masking import Masker
from heedful.preprocessing.instances.planner import Planner
from heedful.preprocessing.instances.sentences import (
    SentenceEncoder,
    SentenceStore,
    continuing_pieces,
)
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.readers.documents import Document, read_documents
from heedful.preprocessing.stages.base import Stage
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.spool import Record, Spool
from heedful.preprocessing.tokenization.families import RELATIVES
from heedful.preprocessing.tokenization.training import SAMPLE_CHARACTERS, count_words
from heedful.preprocessing.tokenization.vocabulary import TOKENIZER_FILE, Vocabulary
from heedful.preprocessing.utils.arrays import Array, random_bits
from heedful.preprocessing.utils.progress import track

_TOKENS_AT_ONCE = 2**16  # keeps the arrays of one batch in the processor's cache
_INSTANCES_FROM_A_FULL_RUN = 1.5  # a random pair gives back about half of its sentences


class _Corpus(NamedTuple):
    name: str
    parts: Spool  # of plain (text, file, line) tuples
    keys: Array
    documents: Array  # the document that each part belongs to


class _Source(NamedTuple):
    """The text of one split."""

    store: SentenceStore
    parts: Array


@dataclass(kw_only=True)
class PretrainingStage(Stage):
    task: ClassVar[str] = "pretraining"
    file_settings: ClassVar[tuple[str, ...]] = ("input", "valid_input", "exclude")
    columns: ClassVar[tuple[str, ...]] = ("text",)
    keeps_duplicates: ClassVar[bool] = False

    text: str | None = None  # the column, where the input is a table
    exclude: str | None = None  # a test set, whose documents are kept out of training
    dupe_factor: int = 1
    mask_share: float = 0.15
    whole_word: bool = False
    next_sentence: bool | None = None  # None is false for a relative of BERT, and else true

    def check(self) -> None:
        super().check()
        self.check_range("dupe_factor", 1, 1_000)
        self.check_range("mask_share", 0.01, 0.9)
        if self.next_sentence is None:
            self.next_sentence = not any(
                each.is_roberta or each.family in RELATIVES for each in self.given_vocabularies
            )

    def build(self, draft: Draft) -> None:
        corpus = self._read(draft, "train", self.input or "")
        given = self._read(draft, "valid", self.valid_input) if self.valid_input else None
        kept = self._clean(draft, corpus, given)
        vocabulary = self._vocabulary(corpus, kept)
        draft.set_vocabulary(vocabulary)
        if self.whole_word:
            continuing_pieces(vocabulary)  # refuses a vocabulary with no word boundaries

        train = self._encode(draft, corpus, kept, vocabulary, training=True)
        self._check_documents(corpus.name, train)
        if given is None:
            train, valid = self._split_off(train, self._room(vocabulary))
        else:
            valid = self._encode(draft, given, np.ones(len(given.keys), bool), vocabulary)
            self._check_documents(given.name, valid)

        masker = Masker.create(vocabulary, self.mask_share, self.whole_word)
        tally = self._write(draft, "train", train, masker, copies=self.dupe_factor)
        self._write(draft, "valid", valid, masker, copies=1)
        self._report(draft, tally, masker)

    def _room(self, vocabulary: Vocabulary) -> int:
        """Tokens of text in an instance."""
        return self.max_length - vocabulary.template.overhead(2 if self.next_sentence else 1)

    def _documents(self, pattern: str, account: Account | None = None) -> Iterator[Document]:
        return read_documents(
            pattern,
            text=self.text,
            format=self.format,
            header=self.header,
            encoding=self.encoding,
            account=account,
        )

    def _read(self, draft: Draft, name: str, pattern: str) -> _Corpus:
        spool, keys, opens = draft.spool(name), array("Q"), array("b")
        for text, file, line, continued in track(self._documents(pattern, draft), "Reading"):
            draft.first_record = draft.first_record or {"text": text}
            spool.append((text, file, line), len(text))
            keys.append(document_key(text))
            opens.append(not continued)
        if not keys:
            raise InputError(f"{pattern} is empty: it holds no text.")
        draft.rows_read += len(keys)
        return _Corpus(pattern, spool, np.asarray(keys), np.cumsum(opens))

    def _clean(self, draft: Draft, corpus: _Corpus, valid: _Corpus | None) -> Array:
        blank = corpus.keys == document_key("")  # dropped later, with all that has no tokens
        kept: Array = ~repeats(corpus.keys) | blank | self.keeps_duplicates
        _drop(draft, "duplicate", corpus.parts.records(~kept))
        if self.exclude is not None:
            excluded = (document_key(document.text) for document in self._documents(self.exclude))
            in_test_set = kept & among(corpus.keys, np.fromiter(excluded, np.uint64))
            _drop(draft, "in_test_set", corpus.parts.records(in_test_set))
            kept &= ~in_test_set
            if not kept.any():
                raise self.nothing_left(draft)
        if valid is None:
            return kept
        return self.without_overlap(
            kept,
            among(corpus.keys, valid.keys),
            lambda overlap: _drop(draft, "in_validation", corpus.parts.records(overlap)),
        )

    def _vocabulary(self, corpus: _Corpus, kept: Array) -> Vocabulary:
        share = min(1, SAMPLE_CHARACTERS / max(1, corpus.parts.characters))
        sampled = sample(kept, share, self.seed)

        def texts() -> Iterator[str]:
            return (text.replace("\n", " ") for text, _, _ in corpus.parts.records(sampled))

        sized = self.vocabulary is not None or self.vocab_size is not None
        words = 0 if sized else round(sum(map(count_words, texts())) / share)
        return self.bert_vocabulary(texts(), words)

    def _encode(
        self,
        draft: Draft,
        corpus: _Corpus,
        kept: Array,
        vocabulary: Vocabulary,
        training: bool = False,
    ) -> _Source:
        encoder = SentenceEncoder(
            vocabulary, self.whole_word, self._room(vocabulary), self.language
        )
        texts = ([text for text, _, _ in chunk] for chunk in corpus.parts.chunks(kept))
        chunks = self.in_workers(encoder, texts, corpus.parts.characters)
        store = SentenceStore(draft.scratch)
        waiting = np.flatnonzero(kept)
        blank, characters = np.zeros_like(kept), Counter[str]()
        for sentences in track(chunks, "Encoding", corpus.parts.chunk_count):
            parts, waiting = np.split(waiting, [len(sentences.counts)])
            store.add(sentences, corpus.documents[parts])
            blank[parts] = sentences.counts == 0
            characters += sentences.characters
        _drop(draft, "blank", corpus.parts.records(blank))
        draft.rows_kept += len(store.part_documents)
        draft.count_unknown(corpus.name, characters, training=training)
        return _Source(store, np.arange(len(store.part_documents)))

    def _check_documents(self, name: str, source: _Source) -> None:
        if problem := self._problem(source):
            raise InputError(f"{name} {problem}")

    def _problem(self, source: _Source) -> str | None:
        """Why no instances can be made of this text, if so."""
        if not len(source.parts):
            return "holds no visible text."
        if not self.next_sentence:
            return None
        way_out = "Or train the masked LM alone, with next_sentence=false."
        documents = np.asarray(source.store.part_documents)[source.parts]
        if documents[0] == documents[-1]:
            return (
                "holds only one distinct document, and next-sentence prediction needs two "
                f"documents. Separate documents by a blank line. {way_out}"
            )
        if np.diff(source.store.part_offsets)[source.parts].max() < 2:
            return (
                "has no document with two sentences, so every pair would be random. Put blank "
                f"lines between documents only, not between sentences. {way_out}"
            )
        return None

    def _split_off(self, whole: _Source, room: int) -> tuple[_Source, _Source]:
        """Take whole documents for validation."""
        store = whole.store
        _, document_of = np.unique(store.part_documents, return_inverse=True)
        part_tokens = np.diff(store.sentence_offsets[np.asarray(store.part_offsets)])
        tokens = np.bincount(document_of, part_tokens)
        order = np.argsort(random_bits(np.arange(len(tokens)), self.seed))
        count = validation_count(len(tokens), self.valid_size)
        if self.valid_size is None:
            density = _INSTANCES_FROM_A_FULL_RUN if self.next_sentence else 1
            expected = np.cumsum(np.ceil(density * tokens[order[:count]] / room) + 1)
            count = int(np.searchsorted(expected, DEFAULT_VALID_RECORDS))
        elif count >= len(tokens):
            raise InputError(
                f"valid_size= asks for {count:,} of {len(tokens):,} documents. Ask for fewer."
            )
        if self.valid_size != 0:
            in_valid = np.isin(document_of, order[: max(2, count)])
            train, valid = (_Source(store, whole.parts[side]) for side in (~in_valid, in_valid))
            if not self._problem(train) and not self._problem(valid):
                return train, valid
        self.warn_of_no_split()
        return whole, _Source(store, whole.parts[:0])

    def _write(
        self, draft: Draft, name: str, source: _Source, masker: Masker, copies: int
    ) -> Counter[str]:
        """Write a split, and count what its masks and labels came to."""
        vocabulary = draft.vocabularies[TOKENIZER_FILE]
        writer = draft.split(name, schema(self.whole_word))
        planner = Planner(*source, self._room(vocabulary), Random(f"{self.seed} {name}"))
        builder = Builder(
            store=source.store.token_files,
            template=vocabulary.template,
            masker=masker,
            seed=self.seed,
        )
        plan = planner.pairs if self.next_sentence else planner.singles
        plans = (each for _ in range(copies) for each in plan())
        size = _TOKENS_AT_ONCE // self.max_length
        batches = zip(
            itertools.count(0, size), iter(lambda: list(itertools.islice(plans, size)), [])
        )
        # Building a token's instance is about as much work as encoding a character.
        work = copies * source.store.tokens
        made = self.in_workers(builder, batches, work) if name == "train" else map(builder, batches)
        tally: Counter[str] = Counter()
        for built in track(made, f"Building {name} instances"):
            writer.write(built.columns, built.lengths)
            tally.update(built.tally)
            if name == "train":
                draft.token_counts[TOKENIZER_FILE] += built.token_counts
        return tally

    def _report(self, draft: Draft, tally: Counter[str], masker: Masker) -> None:
        counts = draft.token_counts[TOKENIZER_FILE][masker.is_ordinary]
        shares = counts[counts > 0] / counts.sum()
        targets = tally["targets"]
        masking = {
            "target_share": targets / max(targets, int(counts.sum())),
            "mask_share": tally["masked"] / targets,
            "random_share": (targets - tally["masked"] - tally["unchanged"]) / targets,
            "unchanged_share": tally["unchanged"] / targets,
        }
        draft.figures["masking"] = masking
        draft.figures["unigram_entropy"] = float(shares @ np.log(1 / shares))
        draft.notes.append(
            "Targets: {target_share:.1%} of tokens; of those {mask_share:.1%} [MASK], "
            "{random_share:.1%} random, {unchanged_share:.1%} unchanged".format(**masking)
        )
        if self.next_sentence:
            random_share = tally["random_pairs"] / tally["instances"]
            draft.figures["is_next_share"] = 1 - random_share
            draft.notes.append(
                f"Pairs: {1 - random_share:.1%} IsNext, {random_share:.1%} NotNext (random)"
            )


class ScoringStage(PretrainingStage):
    """For `evaluate`, which scores every document."""

    keeps_duplicates = True


def _drop(draft: Draft, reason: str, parts: Iterable[Record]) -> None:
    for text, file, line in parts:
        draft.drop(reason, file, line, text=text)
