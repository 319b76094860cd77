"""A query and its passage, with a hard negative or with a real-valued label."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from heedful.preprocessing.cleaning.selection import text_key, validation_count
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_LENGTH
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.readers.columns import is_position, listing
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.readers.formats import detect_format
from heedful.preprocessing.readers.queries import QuerySource, read_asked
from heedful.preprocessing.readers.squad import read_questions
from heedful.preprocessing.readers.tables import Table, open_table, read_table
from heedful.preprocessing.stages.classification import ClassificationStage, Labelled, value_of
from heedful.preprocessing.stages.labelled import Encoded, Info, LabelledStage
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.spool import Record, Spool
from heedful.preprocessing.tokenization.embedders import (
    DOCUMENT,
    QUERY,
    Embedding,
    settings_of_checkpoint,
)
from heedful.preprocessing.tokenization.vocabulary import Vocabulary
from heedful.preprocessing.tokenization.windows import encode_starts
from heedful.preprocessing.utils.arrays import Array

log = logging.getLogger(__name__)

_FEWEST_PASSAGES = 3  # to validate on


def as_read(record: Labelled, embedding: Embedding) -> list[str]:
    """Its texts after their prompts. The two of a labelled pair are of one kind."""
    prompts = (None, None) if record.label else (QUERY, DOCUMENT, DOCUMENT)
    return list(map(embedding.written, record.texts, prompts))


@dataclass(kw_only=True)
class EmbeddingStage(LabelledStage):
    """A record's texts are its query, its passage and any negative, each framed on its own."""

    task: ClassVar[str] = "embedding"
    columns: ClassVar[tuple[str, ...]] = ("text", "text_pair", "negative", "label")
    record_type: ClassVar[type] = Labelled
    valid_schema: ClassVar[pa.Schema] = ClassificationStage.valid_schema

    text: str | None = None
    text_pair: str | None = None
    negative: str | None = None
    label: str | None = None

    def check_inputs(self) -> None:
        super().check_inputs()
        if self.text is None or self.text_pair is None:
            raise InputError(
                "Name the column of queries with text=, and that of their passages with "
                f"text_pair=. Found {listing(self._table(self.input or '').names)}."
            )
        if self.negative is not None and self.label is not None:
            raise InputError("Give negative= or label=, not both: a low label marks a negative.")
        if len(set(self._columns.values())) < len(self._columns):
            raise InputError(f"{'=, '.join(self._columns)}= must each name a column of its own.")

    def to_train_on(self, draft: Draft) -> Iterator[Labelled]:
        passages, labels, count = set(), set(), 0
        for record in self._read(self.input or "", draft):
            passages.add(text_key(record.texts[1]))
            labels.add(record.label)
            count += 1
            yield record
        if count and len(set(map(value_of, labels)) if self.label else passages) == 1:
            what = "label" if self.label else "passage"
            raise InputError(f"Every row of {self.input} has the same {what}: nothing to learn.")
        held = validation_count(count, None) * len(passages) / max(1, count)
        if held < _FEWEST_PASSAGES and self.valid_size is None and not self.has_validation_file:
            self.warn_of_no_split()
            self.valid_size = 0
        if embedding := self._of_checkpoint.get("embedding"):
            draft.info["embedding"] = embedding
            draft.revise(repr(embedding))

    def to_score(self, pattern: str, info: Info, account: Account) -> Iterator[Labelled]:
        if self.lacks(pattern, self.negative):
            log.warning(f"{pattern} has no column {self.negative}, and so no hard negatives.")
            return replace(self, negative=None)._read(pattern, account)
        return self._read(pattern, account)

    def to_exclude(self, source: QuerySource, info: Info) -> Iterator[list[str]]:
        if self._is_squad(self.exclude or ""):
            return (query.texts for query in read_asked(source))
        return super().to_exclude(source, info)

    def lacks(self, pattern: str, column: str | None) -> bool:
        if column is None:
            return False
        table = self._table(pattern)
        if is_position(column):
            return int(column) >= len(table.names)
        return not table.has_columns([column])

    def texts(self, record: Labelled) -> list[str]:
        """Mined negatives would tie all records together, so `encode` keeps those apart."""
        return [record.texts[1], record.texts[0]]

    def sides_of(self, records: list[Record]) -> Sequence[Sequence[str]]:
        return [list(dict.fromkeys(text for texts, *_ in records for text in texts))]

    def fitting_length(self, vocabulary: Vocabulary, spool: Spool, total: int) -> int:
        """Short pairs leave the length that the model reads, since it has no windows."""
        positions = min(vocabulary.positions or 0, MAX_LENGTH)
        own: int = min(positions, self._of_checkpoint.get("max_length", positions))
        return max(own, super().fitting_length(vocabulary, spool, total))

    def info_for_encoding(self, info: Info, valid: list[Labelled]) -> Info:
        held = () if self.has_validation_file else chain.from_iterable(map(self.texts, valid))
        return info | {"held": set(map(text_key, held))}

    def target_fields(self, info: Info) -> list[pa.Field]:
        return [pa.field("label", pa.float64())] if self.label else []

    def encode(self, vocabulary: Vocabulary, info: Info, records: list[Labelled]) -> Encoded:
        embedding, encoded, rows = Embedding(**info.get("embedding", {})), Encoded(), []
        for record in records:
            rows.append(as_read(record, embedding))
            if record.texts[2:] and text_key(record.texts[2]) in info.get("held", ()):
                rows[-1].pop()
                encoded.changed["negatives_left_to_validation"] += 1
        texts, ids = list(dict.fromkeys(chain(*rows))), {}
        starts = encode_starts(vocabulary, [[text] for text in texts], self.max_length)
        for text, (parts, _) in zip(texts, starts, strict=True):
            ids[text] = vocabulary.template.fit(parts, self.max_length)
        for record, row in zip(records, rows, strict=True):
            label = [value_of(record.label)] if record.label else []
            encoded.add([token for text in row for token in ids[text][0]], *label)
            encoded.changed["texts_cut_to_max_length"] += sum(ids[text][1] for text in row)
        return encoded

    @staticmethod
    def compared(ids: Array) -> Array:
        return np.split(ids, np.flatnonzero(ids == ids[0])[2:])[0]  # without the negative

    @cached_property
    def _of_checkpoint(self) -> dict[str, Any]:
        names = [each.checkpoint for each in self.given_vocabularies if each.checkpoint]
        return settings_of_checkpoint(names[0]) if names else {}

    @property
    def _columns(self) -> dict[str, Any]:
        return {key: name for key in self.columns if (name := getattr(self, key)) is not None}

    def _table(self, pattern: str) -> Table:
        path = find_files(pattern)[0]
        layout = detect_format(path, self.format, self.encoding)
        return open_table(path, layout, self.encoding, [self.text, self.text_pair])

    def _is_squad(self, pattern: str) -> bool:
        is_asked = [*self._columns.values()] == ["question", "context"]
        return is_asked and "paragraphs" in self._table(pattern).names

    def _read(self, pattern: str, account: Account) -> Iterator[Labelled]:
        reading: dict[str, Any] = {"format": self.format, "encoding": self.encoding}
        if self.label is not None:
            values = ClassificationStage(header=self.header, **reading | self._columns)
            records = values.to_score(pattern, {"labels": None}, account)
        elif self._is_squad(pattern):
            asked = read_questions(pattern, account=account, **reading)
            records = (Labelled([x.question, x.context], "", x.file, x.line) for x in asked)
        else:
            rows = read_table(
                pattern, self._columns, header=self.header, account=account, **reading
            )
            records = (Labelled([*cells], "", file, line) for cells, file, line in rows)
        try:
            for texts, label, file, line in records:
                if all(map(str.strip, texts[:2])):
                    yield Labelled([*filter(None, texts)], label, file, line)
                else:
                    account.drop("blank", file, line, texts=texts)
        except InputError as error:  # only a classifier has that setting
            raise InputError(str(error).replace(", or prepare with labels=classes", "")) from None
