"""Instances for BERT's masked-LM and next-sentence tasks, from documents."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from heedful.preprocessing.cleaning.selection import (
    DEFAULT_VALID_RECORDS,
    among,
    document_key,
    draw,
    repeats,
    validation_count,
)
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.instances.builder import Builder, orders_of, schema
from heedful.preprocessing.instances.masking import Masker
from heedful.preprocessing.instances.planner import shares_of, write_plans
from heedful.preprocessing.instances.sentences import continuing_pieces
from heedful.preprocessing.instances.store import SentenceStore, StoreWriter
from heedful.preprocessing.readers.documents import Document, DocumentReader
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.readers.lines import WHOLE
from heedful.preprocessing.stages.reading import Keyed, ShardReader
from heedful.preprocessing.stages.sharded import ShardedStage
from heedful.preprocessing.storage.assembly import assemble_split
from heedful.preprocessing.storage.corpus import Corpus, assemble_dropped
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.shards import Shard
from heedful.preprocessing.storage.split import Split
from heedful.preprocessing.tokenization.families import RELATIVES
from heedful.preprocessing.tokenization.shared import SharedVocabulary
from heedful.preprocessing.tokenization.vocabulary import TOKENIZER_FILE, Vocabulary
from heedful.preprocessing.utils.arrays import Array, blocks_of, offsets_of, row_sums

_INSTANCES_FROM_A_FULL_RUN = 1.5  # a random pair gives back about half of its sentences
_COPIES_FOR_AN_ENCODING = 4  # so many are built in the time that their text is encoded
_JOINED = 2**19  # tokens at most; the default validation split has fewer
_BLANK = document_key("")


class _Source(NamedTuple):
    """The text of one split."""

    store: SentenceStore
    chosen: Array  # of its parts


@dataclass(kw_only=True)
class PretrainingStage(ShardedStage):
    task: ClassVar[str] = "pretraining"
    file_settings: ClassVar[tuple[str, ...]] = ("input", "valid_input", "exclude")
    columns: ClassVar[tuple[str, ...]] = ("text",)
    sides: ClassVar[tuple[str, ...]] = ("text",)
    key_of: ClassVar[Callable[[str], int]] = document_key
    overlap: ClassVar[float] = 0.5  # instances cut a text, and each cut costs shingles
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

    @property
    def passes(self) -> int:
        return max(1, self.dupe_factor // _COPIES_FOR_AN_ENCODING)

    def build(self, draft: Draft) -> None:
        corpus = self._read(draft, "train", self.input or "")
        given = self._read(draft, "valid", self.valid_input) if self.valid_input else None
        self._clean(draft, corpus, given)
        vocabulary = self.bert_vocabulary(draft, corpus)
        draft.set_vocabulary(vocabulary)
        if self.whole_word:
            continuing_pieces(vocabulary)  # refuses a vocabulary with no word boundaries

        shared = SharedVocabulary(vocabulary, draft.scratch)
        train, encoded = self._encode(draft, "train", corpus, shared)
        if given is None:
            train, valid = self._split_off(train, self._room(vocabulary))
        else:
            valid, its_shards = self._encode(draft, "valid", given, shared)
            encoded += its_shards
        assemble_dropped(draft, encoded)

        tally = self._write(draft, "train", train, shared, copies=self.dupe_factor)
        if valid.chosen.any():
            self._write(draft, "valid", valid, shared, copies=1)
        self._report(draft, tally, Masker.create(vocabulary, self.mask_share, self.whole_word))

    def excluded_texts(self, file: Path) -> Iterable[str]:
        return (each.text for each in self._reader.open([file], [WHOLE], ())[1])

    @classmethod
    def stored_texts(cls, folder: PreparedFolder, split: Split, rows: Array) -> list[list[str]]:
        """The two segments, as they were before masking."""
        ids, lengths = split.ragged("tokens", rows)
        positions, targets = split.ragged("masked_lm_positions", rows)
        starts = offsets_of(lengths)[:-1].repeat(targets)
        ids[starts + positions] = split.ragged("masked_lm_labels", rows)[0]
        seconds = row_sums(split.ragged("segment_ids", rows)[0], lengths)
        texts = folder.vocabulary.spell(ids, np.column_stack([lengths - seconds, seconds]).ravel())
        return [texts[::2], texts[1::2]]

    @classmethod
    def validation_texts(cls, folder: PreparedFolder) -> list[str]:
        """Joined, since another folder has cut the same documents at other places."""
        texts, size = super().validation_texts(folder), _JOINED // folder.settings["max_length"]
        return [" ".join(texts[start : start + size]) for start in range(0, len(texts), size)]

    def _room(self, vocabulary: Vocabulary) -> int:
        """Tokens of text in an instance."""
        return self.max_length - vocabulary.template.overhead(2 if self.next_sentence else 1)

    @property
    def _reader(self) -> DocumentReader:
        return DocumentReader(
            text=self.text, format=self.format, header=self.header, encoding=self.encoding
        )

    def _read(self, draft: Draft, name: str, pattern: str) -> Corpus:
        inputs = [[file] for file in find_files(pattern)]
        read = ShardReader(reader=self._reader, keying=_keyed).run(draft.shards, name, inputs)
        if not read.spools:
            raise InputError(f"{pattern} is empty: it holds no text.")
        for layout in read.layouts:
            draft.add_layout(layout)
        if read.divides_documents:
            draft.revisions.append(f"{name} is read in shards")
        return self.corpus_of(draft, pattern, read)

    def _clean(self, draft: Draft, corpus: Corpus, valid: Corpus | None) -> None:
        keys = corpus.by_keys(lambda keys, _: keys)
        if not self.keeps_duplicates:  # a blank one is dropped later, with all that has no tokens
            corpus.drop("duplicate", repeats(keys) & (keys != _BLANK))
        if self.exclude is not None:
            self.drop_excluded(draft, corpus, self.exclude)
        if valid is not None:
            self.drop_validated(draft, corpus, valid)

    def _encode(
        self, draft: Draft, name: str, corpus: Corpus, shared: SharedVocabulary
    ) -> tuple[_Source, list[Shard]]:
        write = StoreWriter(
            shared=shared,
            whole_word=self.whole_word,
            longest=self._room(shared.vocabulary),
            language=self.language,
        )
        encoded = draft.shards.run(f"encode-{name}", write, corpus.slices(corpus.fates), "Encoding")
        store = SentenceStore(draft.shards, encoded, corpus)
        draft.rows_kept += len(store)
        characters = sum((Counter(shard.facts["characters"]) for shard in encoded), Counter[str]())
        draft.count_unknown(corpus.name, characters, training=name == "train")
        source = _Source(store, np.ones(len(store), bool))
        if problem := self._problem(source):
            raise InputError(f"{corpus.name} {problem}")
        return source, encoded

    def _problem(self, source: _Source) -> str | None:
        """Why no instances can be made of this text, if so."""
        store, chosen = source
        if not chosen.any():
            return "holds no visible text."
        if not self.next_sentence:
            return None
        way_out = "Or train the masked LM alone, with next_sentence=false."
        if not np.ptp(store.documents[chosen]):
            return (
                "holds only one distinct document, and next-sentence prediction needs two "
                f"documents. Separate documents by a blank line. {way_out}"
            )
        if store.sentences[chosen].max() < 2:
            return (
                "has no document with two sentences, so every pair would be random. Put blank "
                f"lines between documents only, not between sentences. {way_out}"
            )
        return None

    def _split_off(self, whole: _Source, room: int) -> tuple[_Source, _Source]:
        """Take whole documents for validation."""
        store, total = whole.store, int(whole.store.documents[-1]) + 1
        count = validation_count(total, self.valid_size)
        numbers = (np.arange(block.start, block.stop) for block in blocks_of(total))
        order = draw(((each, each) for each in numbers), max(2, count), self.seed)
        if self.valid_size is None:
            density = _INSTANCES_FROM_A_FULL_RUN if self.next_sentence else 1
            expected = np.cumsum(np.ceil(density * store.document_tokens(order[:count]) / room) + 1)
            count = int(np.searchsorted(expected, DEFAULT_VALID_RECORDS))
        elif count >= total:
            raise InputError(
                f"valid_size= asks for {count:,} of {total:,} documents. Ask for fewer."
            )
        if self.valid_size != 0:
            in_valid = among(store.documents, order[: max(2, count)])
            train, valid = _Source(store, ~in_valid), _Source(store, in_valid)
            if not self._problem(train) and not self._problem(valid):
                return train, valid
        self.warn_of_no_split()
        return whole, _Source(store, ~whole.chosen)

    def _write(
        self, draft: Draft, name: str, source: _Source, shared: SharedVocabulary, copies: int
    ) -> Counter[str]:
        """Write a split, and count what its masks and labels came to."""
        shares = shares_of(source.store.table(source.chosen), copies, f"{self.seed} {name}")
        if len(shares) > 1:
            draft.revisions.append(f"{name} is planned in shards")
        plan = partial(write_plans, self._room(shared.vocabulary), bool(self.next_sentence))
        planned = draft.shards.run(f"plan-{name}", plan, shares, f"Planning {name} instances")
        builder = Builder(
            split=name,
            store=source.store.files,
            shared=shared,
            mask_share=self.mask_share,
            whole_word=self.whole_word,
            seed=self.seed,
        )
        orders = orders_of(planned, self.max_length)
        built = draft.shards.run(f"build-{name}", builder, orders, f"Building {name} instances")
        draft.splits[name] = assemble_split(
            draft.shards, built, schema(self.whole_word), draft.path / name
        )
        tally: Counter[str] = Counter()
        for shard in built:
            tally.update(shard.facts["tally"])
            if name == "train":
                draft.add_token_counts(shard.array("token_counts"))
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


def _keyed(documents: Iterable[Document], file: str) -> Keyed:
    for text, _, line, continued in documents:
        yield (text, file, line), len(text), (document_key(text), not continued)
