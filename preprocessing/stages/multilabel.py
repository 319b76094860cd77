"""Any number of labels for each text, or for each pair of texts."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from heedful.preprocessing.cleaning.labels import in_order, joined_label, unknown_label
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.readers.files import place
from heedful.preprocessing.readers.label_lists import (
    MultiLabelled,
    read_label_lists,
    read_label_names,
)
from heedful.preprocessing.stages.labelled import Info
from heedful.preprocessing.stages.texts import TextStage, counted
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.split import named_field

log = logging.getLogger(__name__)

_SEPARATOR = ","
_ROWS_TO_JUDGE = 20


@dataclass(kw_only=True)
class MultiLabelStage(TextStage):
    task: ClassVar[str] = "multilabel"
    record_type: ClassVar[type] = MultiLabelled
    valid_schema: ClassVar[pa.Schema] = pa.schema(
        [(name, pa.list_(pa.string())) for name in ("texts", "labels")]
    )

    labels: str = "multiple"

    def check(self) -> None:
        super().check()
        self.check_choice("labels", ("multiple",))
        if self.positive is not None:
            raise InputError("positive= names one of two classes, and not one of several labels.")
        if self.label_separator == "":
            raise InputError("label_separator= has no value.")

    def to_train_on(self, draft: Draft) -> Iterator[MultiLabelled]:
        names, counts = self._names(), Counter[str]()
        places: dict[str, str] = {}  # where each label first stands
        rows = with_none = 0
        for record in self._read(self.input or "", names, draft):
            texts, labels, file, line = record
            if not all(texts):
                draft.drop("blank", file, line, texts=texts, labels=labels)
                continue
            counts.update(labels)
            places |= {label: place(file, line) for label in labels if label not in places}
            rows, with_none = rows + 1, with_none + (not labels)
            yield record
        if not rows:
            return
        if not counts:
            raise InputError(f"No row of {self.input} has a label: check label=.")
        labels = in_order(counts) if names is None else names
        if names is None and (joined := joined_label(labels)):
            log.warning(
                f"{places[joined[0]]}: {joined[0]!r} counts as one label. If it is several, add "
                f"label_separator='{joined[1]}'."
            )
        if len(counts) >= _ROWS_TO_JUDGE and max(counts.values()) == 1:
            log.warning(f"No label of {self.input} occurs twice: check label=.")
        draft.info |= {"labels": labels, "numbered": names is not None}
        draft.notes.append(f"Labels: {counted(labels, counts)}")
        if with_none:
            draft.notes.append(f"Texts of the input that have none of the labels: {with_none:,}")

    def to_score(self, pattern: str, info: Info, account: Account) -> Iterator[MultiLabelled]:
        known, names = set(info["labels"]), self._names()
        if names is None and info.get("numbered"):
            names = info["labels"]
        for record in self._read(pattern, names, account):
            texts, labels, file, line = record
            if not any(texts):
                account.drop("blank", file, line, texts=texts, labels=labels)
                continue
            if unknown := [label for label in labels if label not in known]:
                raise unknown_label(place(file, line), unknown[0], info["labels"])
            yield record

    def check_labels(self, theirs: Info, ours: Info, where: str) -> None:
        if unknown := [label for label in theirs["labels"] if label not in ours["labels"]]:
            raise unknown_label(where, unknown[0], ours["labels"])

    def target_fields(self, info: Info) -> list[pa.Field]:
        return [named_field("labels", pa.list_(pa.int32()), info["labels"])]

    def targets(self, info: Info, records: list[MultiLabelled]) -> list[list[int]]:
        numbers = {label: number for number, label in enumerate(info["labels"])}
        return [sorted(map(numbers.__getitem__, record.labels)) for record in records]

    def _names(self) -> list[str] | None:
        return read_label_names(self.label_names, self.encoding) if self.label_names else None

    def _read(
        self, pattern: str, names: list[str] | None, account: Account
    ) -> Iterator[MultiLabelled]:
        """With `names`, a label is one of them or its number."""
        named = {name: name for name in names or ()}
        named |= {str(number): name for number, name in enumerate(names or ())}
        for texts, labels, file, line in read_label_lists(
            pattern,
            self.named_columns(pattern),
            self.label_separator or _SEPARATOR,
            format=self.format,
            header=self.header,
            encoding=self.encoding,
            account=account,
        ):
            if names is not None and (unknown := [each for each in labels if each not in named]):
                raise InputError(
                    f"{place(file, line)}: the label {unknown[0][:40]!r} is not one of the "
                    f"{len(names):,} label names, nor the number of one, counted from 0. Check "
                    "label=, label_separator= and label_names=."
                )
            distinct = dict.fromkeys(named.get(label, label) for label in labels)
            yield MultiLabelled(self.starts(texts), list(distinct), file, line)
