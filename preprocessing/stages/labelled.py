"""What the stages of BERT's downstream tasks share.

Training records are stored as ids. Validation records are stored as they were written, and scored
through the code that predicts, so that a score holds for what a user gets.
"""

from abc import abstractmethod
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pyarrow as pa

from heedful.preprocessing.cleaning.selection import (
    among,
    choose_stratified,
    choose_validation,
    is_stratified,
    linked_groups,
    sample,
    text_key,
    validation_count,
)
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.stages.base import Stage
from heedful.preprocessing.stages.reading import shard_size
from heedful.preprocessing.storage.assembly import assemble_split
from heedful.preprocessing.storage.corpus import VALID, Corpus, Slice, only
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.shards import Facts
from heedful.preprocessing.storage.split import Split, SplitWriter, token_field
from heedful.preprocessing.storage.spool import Record, Spool
from heedful.preprocessing.tokenization.offsets import count_characters
from heedful.preprocessing.tokenization.shared import SharedVocabulary
from heedful.preprocessing.tokenization.vocabulary import Vocabulary
from heedful.preprocessing.utils.arrays import Array
from heedful.preprocessing.utils.progress import track

# The record of a stage. Not a type parameter: OmegaConf would take a generic class for a dict.
R: TypeAlias = Any
Info = dict[str, Any]  # what the training data showed, such as its labels

# Beyond the longest, attention costs more than the rest of a layer, and windows read the text.
_SHORTEST_DEFAULT, _LONGEST_DEFAULT = 128, 2_048
_NEW_POSITIONS = 512  # of a BERT that is trained from scratch
_SHARE_TO_FIT = 0.999
_MEASURED_CHARACTERS, _MEASURED_RECORDS = 1_000_000, 200  # whichever is more


@dataclass
class Encoded:
    """Training records: their ids, and the values of the stage's `target_fields`."""

    tokens: list[list[int]] = field(default_factory=list)
    targets: list[tuple[Any, ...]] = field(default_factory=list)
    changed: Counter[str] = field(default_factory=Counter)

    def add(self, tokens: list[int], *targets: Any) -> None:
        self.tokens.append(tokens)
        self.targets.append(targets)


@dataclass(kw_only=True)
class LabelledStage(Stage):
    record_type: ClassVar[Any]  # R, a NamedTuple of plain values
    valid_schema: ClassVar[pa.Schema]  # the fields of R that scoring needs; the rest have defaults

    max_length: int = 0  # follows the data

    @abstractmethod
    def to_train_on(self, draft: Draft) -> Iterator[R]:
        """The usable records of the input. Drops the others, and ends by filling `draft.info`."""

    @abstractmethod
    def to_score(self, pattern: str, info: Info, account: Account) -> Iterator[R]:
        """The records of validation or test files that have a label. An unknown one is refused."""

    @abstractmethod
    def texts(self, record: R) -> list[str]:
        """Its texts, which a split keeps on one side: all of them, or else at least the first."""

    @abstractmethod
    def target_fields(self, info: Info) -> list[pa.Field]: ...

    @abstractmethod
    def encode(self, vocabulary: Vocabulary, info: Info, records: list[R]) -> Encoded: ...

    def check_labels(self, theirs: Info, ours: Info, where: str) -> None:
        """Refuse a prepared folder whose labels a model with `ours` cannot be scored on."""

    def classes(self, info: Info, records: Iterable[R]) -> Array | None:
        """A number for each record's class, where a split is to keep the classes' shares."""
        return None

    @classmethod
    def stored_records(cls, split: Split, indices: Array) -> list[R]:
        """Records of a validation split."""
        names = cls.valid_schema.names
        rows = zip(*(split.values(name, indices) for name in names), strict=True)
        return [cls.record_type(**dict(zip(names, row, strict=True))) for row in rows]

    def build(self, draft: Draft) -> None:
        records, keys = self._spooled(draft, "train", self.to_train_on(draft))
        if not keys.size:
            raise self.nothing_left(draft)
        if self.valid_input is None:
            typed = (self.record_type(*record) for record in records.records())
            in_valid = self._split_off(draft, keys, self.classes(draft.info, typed))
            in_train, valid = ~in_valid, records.records(in_valid)
        else:
            given, its_keys = self._spooled(
                draft, "valid", self.to_score(self.valid_input, draft.info, draft)
            )
            if not its_keys.size:
                raise InputError(f"{self.valid_input} is empty, or has no label to score.")
            if seen := int(among(its_keys.sum(1), keys.sum(1)).sum()):
                draft.notes.append(f"Validation records whose text is also trained on: {seen:,}")
            in_train, valid = np.ones(len(keys), bool), given.records()
        draft.rows_read += draft.dropped.total()
        corpus = Corpus(draft, self.input or "", records.parts(shard_size(records.characters)))
        corpus.fates[~in_train] = VALID
        vocabulary = self.bert_vocabulary(draft, corpus)
        draft.set_vocabulary(vocabulary)
        self.max_length = self.max_length or self._fitting_length(vocabulary, records, len(keys))
        self._write_train(draft, vocabulary, corpus)
        self._write_valid(draft, vocabulary, [self.record_type(*record) for record in valid])

    def _spooled(self, draft: Draft, name: str, records: Iterable[R]) -> tuple[Spool, Array]:
        """The records, and the (records, texts) keys of their texts."""
        spool, keys, count = draft.spool(name), array("Q"), 0
        for record in track(records, "Reading"):
            if not draft.first_record:
                fields = record._asdict().items()
                draft.first_record = {k: v for k, v in fields if k not in ("file", "line")}
            texts = self.texts(record)
            spool.append(tuple(record), sum(map(len, texts)))
            keys.extend(map(text_key, texts))
            count += 1
        draft.rows_read += count
        draft.rows_kept += count
        return spool, np.asarray(keys).reshape(count, len(keys) // max(1, count))

    def _split_off(self, draft: Draft, keys: Array, classes: Array | None) -> Array:
        total, width = keys.shape
        count = validation_count(total, self.valid_size)
        if count >= total:
            raise InputError(f"valid_size= asks for {count:,} of {total:,} records. Ask for fewer.")
        # Each text stands as a record of its own, tied to its partner: so a text that is first in
        # one pair and second in another links the two.
        links = [keys.ravel(), np.arange(total).repeat(width)]
        in_valid = choose_validation(links, count * width, self.seed)[::width]
        if in_valid.sum() < count / 2:  # shared texts tie most of the records together
            links, width = [keys[:, 0]], 1
            in_valid = choose_validation(links, count, self.seed)
        if classes is not None and not is_stratified(in_valid, classes):
            groups = linked_groups(links)[::width] // width
            in_valid = choose_stratified(groups, keys[:, 0], classes, count, self.seed)
            draft.revisions.append("stratified")
        if not in_valid.any():
            self.warn_of_no_split()
        return in_valid

    def _fitting_length(self, vocabulary: Vocabulary, spool: Spool, total: int) -> int:
        """The first of 128, 256, ... that holds nearly all of a sample, or the most that fits."""
        longest = min(vocabulary.positions or _NEW_POSITIONS, _LONGEST_DEFAULT)
        share = max(_MEASURED_CHARACTERS / max(1, spool.characters), _MEASURED_RECORDS / total)
        lengths = [0]
        for record in spool.records(sample(np.ones(total, bool), share, self.seed)):
            texts = [text[: 20 * longest] for text in self.texts(self.record_type(*record))]
            tokens = int(vocabulary.encode_flat(texts)[1].sum())
            lengths.append(tokens + vocabulary.template.overhead(len(texts)))
        needed = int(np.quantile(lengths, _SHARE_TO_FIT, method="higher"))
        return min(longest, max(_SHORTEST_DEFAULT, 1 << (needed - 1).bit_length()))

    def sides_of(self, records: list[Record]) -> Sequence[Sequence[str]]:
        texts = (text for record in records for text in self.texts(self.record_type(*record)))
        return [list(dict.fromkeys(texts))]  # many questions share a context

    def _write_train(self, draft: Draft, vocabulary: Vocabulary, corpus: Corpus) -> None:
        shared = SharedVocabulary(vocabulary, draft.scratch)
        write = partial(self.for_workers()._encode_slice, shared, draft.info)
        parts = draft.shards.run("encode-train", write, corpus.slices(corpus.in_train), "Encoding")
        schema, path = self._train_schema(draft.info), draft.path / "train"
        draft.splits["train"] = assemble_split(draft.shards, parts, schema, path)
        characters = Counter[str]()
        for part in parts:
            draft.add_token_counts(part.array("token_counts"))
            draft.changed.update(part.facts["changed"])
            characters.update(part.facts["characters"])
        draft.count_unknown(corpus.name, characters, training=True)

    def _train_schema(self, info: Info) -> pa.Schema:
        inputs = [token_field("tokens"), pa.field("segment_ids", pa.list_(pa.int8()))]
        return pa.schema([*inputs, *self.target_fields(info)])

    def _encode_slice(
        self, shared: SharedVocabulary, info: Info, folder: Path, slice_: Slice
    ) -> Facts:
        """This runs in a worker."""
        vocabulary, schema = shared.vocabulary, self._train_schema(info)
        counts = np.zeros(len(vocabulary), np.int64)
        changed, characters = Counter[str](), Counter[str]()
        with closing(SplitWriter(folder / "train", schema)) as writer:
            for chunk, marks in slice_.chunks():
                records = [self.record_type(*record) for record in only(chunk, marks)]
                encoded = self.encode(vocabulary, info, records)
                segments = list(map(vocabulary.template.segment_ids, encoded.tokens))
                columns = [encoded.tokens, segments, *zip(*encoded.targets, strict=True)]
                lengths = [len(ids) for ids in encoded.tokens]
                writer.write(dict(zip(schema.names, columns, strict=False)), lengths)
                ids = np.fromiter(chain.from_iterable(encoded.tokens), np.int32)
                counts += np.bincount(ids, minlength=len(vocabulary))
                texts = [text for record in records for text in self.texts(record)]
                characters += count_characters(vocabulary, texts, vocabulary.unk_id in ids)
                changed += encoded.changed
        (folder / "token_counts").write_bytes(counts.data)
        lengths = writer.length_counts.tolist()
        return {"train": lengths, "changed": changed, "characters": characters}

    def _write_valid(self, draft: Draft, vocabulary: Vocabulary, records: list[R]) -> None:
        texts = [" ".join(self.texts(record)) for record in records]
        ids, lengths = vocabulary.encode_flat(texts)
        columns = {name: [getattr(r, name) for r in records] for name in self.valid_schema.names}
        draft.split("valid", self.valid_schema).write(
            columns, lengths + vocabulary.template.overhead(1)
        )
        if self.valid_input is not None:
            characters = count_characters(vocabulary, texts, vocabulary.unk_id in ids)
            draft.count_unknown(self.valid_input, characters, training=False)
