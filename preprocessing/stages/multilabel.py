"""Any number of labels for each text, or for each pair of texts."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import pyarrow as pa

from heedful.preprocessing.cleaning.labels import LabelNumbers, counted, joined_label
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.readers.annotations import by_majority, merged
from heedful.preprocessing.readers.label_lists import with_label_lists
from heedful.preprocessing.stages.label_sets import FoundLabels, KnownLabels, LabelNames
from heedful.preprocessing.stages.labelled import Info
from heedful.preprocessing.stages.texts import TextStage
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.split import named_field

log = logging.getLogger(__name__)

_ROWS_TO_JUDGE = 20


class MultiLabelled(NamedTuple):
    texts: list[str]  # one, or the two of a pair
    labels: list[str]
    file: str = ""
    line: int = 0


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
        names, found = LabelNames(self.label_names, self.encoding), FoundLabels()
        rows = with_none = 0
        for record in self._read(self.input or "", names, names.names, draft):
            texts, labels, file, line = record
            if not all(texts):
                draft.drop("blank", file, line, texts=texts, labels=labels)
                continue
            for label in labels:
                found.add(label, file, line)
            rows, with_none = rows + 1, with_none + (not labels)
            yield record
        if not rows:
            return
        counts, places = found.counts, found.places
        if not counts:
            raise InputError(f"No row of {self.input} has a label: check label=.")
        draft.info["numbered"] = False
        labels = found.settle(draft, names.names, "label")
        if not draft.info["numbered"] and (joined := joined_label(labels)):
            log.warning(
                f"{places[joined[0]]}: {joined[0]!r} counts as one label. If it is several, add "
                f"label_separator='{joined[1]}'."
            )
        if len(counts) >= _ROWS_TO_JUDGE and max(counts.values()) == 1:
            log.warning(f"No label of {self.input} occurs twice: check label=.")
        draft.notes.append(f"Labels: {counted(labels, counts)}")
        if with_none:
            draft.notes.append(f"Texts of the input that have none of the labels: {with_none:,}")

    def to_score(self, pattern: str, info: Info, account: Account) -> Iterator[MultiLabelled]:
        known, names = KnownLabels(info), LabelNames(self.label_names, self.encoding)
        for texts, labels, file, line in self._read(
            pattern, names, names.names or known.labels, account
        ):
            if any(texts):
                spelled = dict.fromkeys(known(label, file, line) for label in labels)
                yield MultiLabelled(texts, list(spelled), file, line)
            else:
                account.drop("blank", file, line, texts=texts, labels=labels)

    def target_fields(self, info: Info) -> list[pa.Field]:
        return [named_field("labels", pa.list_(pa.int32()), info["labels"])]

    def targets(self, info: Info, records: list[MultiLabelled]) -> list[list[int]]:
        numbers = LabelNumbers.of(info)
        return [sorted({numbers[label] for label in record.labels}) for record in records]

    def _read(
        self, pattern: str, names: LabelNames, known: Sequence[str], account: Account
    ) -> Iterator[MultiLabelled]:
        rows = self.annotations(pattern, account)
        lists = with_label_lists(rows, self.label_separator, set(known), account)
        for texts, labels, file, line, _ in merged(lists, by_majority, account):
            distinct = dict.fromkeys(names(str(label), file, line) for label in labels)
            yield MultiLabelled(self.starts(texts), list(distinct), file, line)
