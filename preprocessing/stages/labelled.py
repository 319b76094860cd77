"""What the stages of BERT's downstream tasks share.

Training records are stored as ids. Validation records are stored as they were written, and scored
through the code that predicts, so that a score holds for what a user gets.
"""

import unicodedata
from abc import abstractmethod
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pyarrow as pa

from heedful.preprocessing.cleaning.selection import sample, text_key
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.readers.queries import QuerySource, read_texts
from heedful.preprocessing.stages.base import Stage, later_setting
from heedful.preprocessing.stages.holdout import Holdout, content_of
from heedful.preprocessing.stages.reading import shard_size
from heedful.preprocessing.storage.assembly import assemble_split
from heedful.preprocessing.storage.corpus import Corpus, Slice, only
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.shards import Facts
from heedful.preprocessing.storage.split import Split, SplitWriter, token_field
from heedful.preprocessing.storage.spool import Record, Spool
from heedful.preprocessing.tokenization.offsets import count_characters
from heedful.preprocessing.tokenization.shared import SharedVocabulary
from heedful.preprocessing.tokenization.vocabulary import Vocabulary
from heedful.preprocessing.utils.arrays import Array, blocks_of, offsets_of
from heedful.preprocessing.utils.progress import track

# The record of a stage. Not a type parameter: OmegaConf would take a generic class for a dict.
R: TypeAlias = Any
Info = dict[str, Any]  # what the training data showed, such as its labels

# Beyond the longest, attention costs more than the rest of a layer, and windows read the text.
_SHORTEST_DEFAULT, _LONGEST_DEFAULT = 128, 2_048
_NEW_POSITIONS = 512  # of a BERT that is trained from scratch
_SHARE_TO_FIT = 0.999
_MEASURED_CHARACTERS, _MEASURED_RECORDS = 1_000_000, 200  # whichever is more


def _is_punctuation(token: str) -> bool:
    return all(unicodedata.category(mark)[0] == "P" for mark in token.lstrip("Ġ▁"))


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
    file_settings: ClassVar[tuple[str, ...]] = (*Stage.file_settings, "exclude")

    max_length: int = 0  # follows the data
    exclude: str | None = later_setting(None)  # a test set, whose texts are kept out of training
    group: str | None = later_setting(None)  # a column, whose equal cells stay on one side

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
        names = split.schema.names
        rows = zip(*(split.values(name, indices) for name in names), strict=True)
        return [cls.record_type(**dict(zip(names, row, strict=True))) for row in rows]

    @classmethod
    def trained_on(cls, folder: PreparedFolder, records: list[R]) -> Array:
        """True for the records that the training split holds, in its tokens but punctuation."""
        names = {each.name for each in fields(cls)}
        settings: dict[str, Any] = {"windows": False} | folder.settings
        stage = cls(**{name: value for name, value in settings.items() if name in names})
        inputs = [stage.inputs_of(folder.vocabulary, folder.info, record) for record in records]
        tokens = folder.vocabulary.tokens(range(len(folder.vocabulary)))
        is_compared = np.array([not _is_punctuation(token) for token in tokens])

        def key(ids: Array) -> bytes:
            ids = cls.compared(ids)
            return bytes(ids[is_compared[ids]])

        keys = [[key(np.array(ids, np.int32)) for ids in each] for each in inputs]
        unseen = set(chain(*keys))
        for block in blocks_of(len(folder.train)):
            flat, lengths = folder.train.ragged("tokens", np.arange(block.start, block.stop))
            unseen -= {key(flat[a:b]) for a, b in pairwise(offsets_of(lengths).tolist())}
        return np.array(list(map(unseen.isdisjoint, keys)))

    @staticmethod
    def compared(ids: Array) -> Array:
        """The part of a stored record that tells whether another is the same."""
        return ids

    def info_for_encoding(self, info: Info, valid: list[R]) -> Info:
        return info

    def inputs_of(self, vocabulary: Vocabulary, info: Info, record: R) -> list[list[int]]:
        """What training would store of a record that `to_score` gave."""
        return self.encode(vocabulary, info, [record]).tokens

    def to_exclude(self, source: QuerySource, info: Info) -> Iterator[list[str]]:
        """The `texts` of each record of a test set, in any order. It may lack its labels."""
        return (query.texts for query in read_texts(source, source.text_pair is not None))

    def build(self, draft: Draft) -> None:
        records, keys = self._spooled(draft, self.to_train_on(draft))
        if not keys.size:
            raise self.nothing_left(draft)
        valid = None if self.valid_input is None else self._given(draft, self.valid_input)
        draft.rows_read += draft.dropped.total()
        corpus = Corpus(draft, self.input or "", records.parts(shard_size(records.characters)))
        holdout = Holdout(self, draft, records, keys, corpus.fates)
        if self.exclude is not None:
            source = QuerySource(path=None, format=self.format, encoding=self.encoding)
            source = source.or_columns_of(vars(self))
            sources = (replace(source, path=path) for path in find_files(self.exclude))
            holdout.exclude([x for each in sources for x in self.to_exclude(each, draft.info)])
        if valid is None:
            valid = holdout.split_off()
        holdout.keep_apart(valid)
        holdout.recount()
        vocabulary = self.bert_vocabulary(draft, corpus)
        draft.set_vocabulary(vocabulary)
        self.max_length = self.max_length or self.fitting_length(vocabulary, records, len(keys))
        self._write_train(draft, vocabulary, corpus, self.info_for_encoding(draft.info, valid))
        self._write_valid(draft, vocabulary, valid)

    def _spooled(self, draft: Draft, records: Iterable[R]) -> tuple[Spool, Array]:
        """The records, and the (records, texts) keys of their texts."""
        spool, keys, count = draft.spool("train"), array("Q"), 0
        for record in track(records, "Reading"):
            if not draft.first_record:
                draft.first_record = content_of(record)
            texts = self.texts(record)
            spool.append(tuple(record), sum(map(len, texts)))
            keys.extend(map(text_key, texts))
            count += 1
        draft.rows_read += count
        draft.rows_kept += count
        return spool, np.asarray(keys).reshape(count, len(keys) // max(1, count))

    def _given(self, draft: Draft, pattern: str) -> list[R]:
        records = list(track(self.to_score(pattern, draft.info, draft), "Reading"))
        if not records:
            raise InputError(f"{pattern} is empty, or has no label to score.")
        draft.rows_read += len(records)
        draft.rows_kept += len(records)
        return records

    def fitting_length(self, vocabulary: Vocabulary, spool: Spool, total: int) -> int:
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

    def _write_train(
        self, draft: Draft, vocabulary: Vocabulary, corpus: Corpus, info: Info
    ) -> None:
        shared = SharedVocabulary(vocabulary, draft.scratch)
        write = partial(self.for_workers()._encode_slice, shared, info)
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
