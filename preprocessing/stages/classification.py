"""A class or a number for each text, or for each pair of texts."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cache
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from heedful.preprocessing.cleaning.labels import (
    as_number,
    check_separator,
    in_order,
    is_imbalanced,
    joined_label,
    listed,
    unknown_label,
)
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_REAL_LABEL
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.readers.files import place
from heedful.preprocessing.readers.tables import read_table
from heedful.preprocessing.stages.base import Stage
from heedful.preprocessing.stages.labelled import Info
from heedful.preprocessing.stages.multilabel import MultiLabelStage
from heedful.preprocessing.stages.texts import TextStage, counted
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.split import named_field
from heedful.preprocessing.utils.arrays import Array

log = logging.getLogger(__name__)

_NO_GOLD_LABEL = "-"  # as in SNLI
_ROWS_TO_JUDGE = 20


class Labelled(NamedTuple):
    texts: list[str]  # one, or the two of a pair
    label: str
    file: str = ""
    line: int = 0


def value_of(label: str, where: str = "") -> float:
    """A real-valued label."""
    value = as_number(label, decimal_comma=True)
    if value is None:
        raise InputError(
            f"{where}: the label {label[:40]!r} is not a number, and the labels are read as real "
            "values. Mend it, or prepare with labels=classes."
        )
    if abs(value) > MAX_REAL_LABEL:
        raise InputError(
            f"{where}: the label {label[:40]!r} is beyond the limit of {MAX_REAL_LABEL:g}. Use "
            "another unit, or its logarithm."
        )
    return value


@dataclass(kw_only=True)
class ClassificationStage(TextStage):
    task: ClassVar[str] = "classification"
    record_type: ClassVar[type] = Labelled
    valid_schema: ClassVar[pa.Schema] = pa.schema(
        [("texts", pa.list_(pa.string())), ("label", pa.string())]
    )

    def resolved(self) -> Stage:
        return MultiLabelStage(**asdict(self)) if self.labels == "multiple" else self

    def check(self) -> None:
        super().check()
        self.check_choice("labels", ("auto", "classes", "real", "multiple"))

    def check_inputs(self) -> None:
        super().check_inputs()
        if self.label_separator is not None or self.label_names is not None:
            raise InputError("label_separator= and label_names= apply only to labels=multiple.")

    def to_train_on(self, draft: Draft) -> Iterator[Labelled]:
        counts: Counter[str] = Counter()
        places: dict[str, str] = {}  # where each label first stands
        dash_is_class = cache(self._dash_is_class)
        for record in self._read(self.input or "", draft):
            texts, label, file, line = record
            has_label = label and (label != _NO_GOLD_LABEL or dash_is_class())
            if not has_label or not all(texts):
                reason = "blank" if has_label else "no_label"
                draft.drop(reason, file, line, texts=texts, label=label)
                continue
            counts[label] += 1
            if label not in places:
                places[label] = place(file, line)
            yield record._replace(label=str(label))
        if counts:
            describe = self._describe_values if self._is_real(places) else self._describe_classes
            describe(draft, counts, places)

    def to_score(self, pattern: str, info: Info, account: Account) -> Iterator[Labelled]:
        known = set(info["labels"] or ())
        values: dict[str, str] = {}  # where each first stands
        for record in self._read(pattern, account):
            texts, label, file, line = record
            if label in known:
                yield record._replace(label=str(label))
            elif label in ("", _NO_GOLD_LABEL):
                account.drop("no_label", file, line, texts=texts, label=label)
            elif not any(texts):  # as a spreadsheet's row of totals
                account.drop("blank", file, line, texts=texts, label=label)
            elif known:
                raise unknown_label(place(file, line), label, info["labels"])
            else:
                value_of(label, values.setdefault(label, place(file, line)))
                yield record._replace(label=str(label))
        check_separator(".", values)

    def check_labels(self, theirs: Info, ours: Info, where: str) -> None:
        if (theirs["labels"] is None) != (ours["labels"] is None):
            kinds = ["classes" if info["labels"] else "real values" for info in (theirs, ours)]
            raise InputError(f"{where} has {kinds[0]} as labels, and the model gives {kinds[1]}.")
        for label in theirs["labels"] or ():
            if label not in ours["labels"]:
                raise unknown_label(where, label, ours["labels"])

    def classes(self, info: Info, records: Iterable[Labelled]) -> Array | None:
        if info["labels"] is None:
            return None
        numbers = {label: number for number, label in enumerate(info["labels"])}
        return np.fromiter((numbers[record.label] for record in records), np.int32)

    def target_fields(self, info: Info) -> list[pa.Field]:
        if info["labels"] is None:
            return [pa.field("label", pa.float64())]
        return [named_field("label", pa.int32(), info["labels"])]

    def targets(self, info: Info, records: list[Labelled]) -> list[float]:
        numbers = {label: number for number, label in enumerate(info["labels"] or ())}
        return [numbers[each.label] if numbers else value_of(each.label) for each in records]

    def _dash_is_class(self) -> bool:
        """It is beside a sign such as +, or as one of two classes."""
        labels = {record.label for record in self._read(self.input or "")} - {"", _NO_GOLD_LABEL}
        has_signs = not all(any(map(str.isalnum, label)) for label in labels)
        return self.labels == "classes" or has_signs or len(labels) < 2

    def _read(self, pattern: str, account: Account | None = None) -> Iterator[Labelled]:
        for (*texts, label), file, line in read_table(
            pattern,
            self.named_columns(pattern),
            format=self.format,
            header=self.header,
            encoding=self.encoding,
            account=account,
            listed=["label"],
        ):
            yield Labelled(self.starts(texts), label, file, line)

    def _is_real(self, places: dict[str, str]) -> bool:
        if self.labels != "auto":
            return self.labels == "real"
        if any((as_number(label) or 0) % 1 for label in places):
            return True
        if all(as_number(label) is not None for label in places):
            check_separator(".", places)  # 2.000 beside 950 is hardly a class
        numbers = [label for label in places if as_number(label, decimal_comma=True) is not None]
        with_comma = [label for label in numbers if "," in label]
        if with_comma and 2 * len(numbers) > len(places):
            raise InputError(
                f"{places[with_comma[0]]}: the label {with_comma[0]!r} may be a number with a "
                "decimal comma, or a class. Add labels=real or labels=classes, or labels=multiple "
                "if the comma parts several labels."
            )
        return False

    def _describe_values(self, draft: Draft, counts: Counter[str], places: dict[str, str]) -> None:
        if self.positive is not None:
            raise InputError("positive= names a class, and these labels are real values.")
        values = np.array([value_of(label, places[label]) for label in counts])
        for mark in "," if self.labels == "real" else ",.":
            check_separator(mark, places)
        if values.min() == values.max():
            raise InputError(f"Every label of {self.input} is {values[0]:g}: nothing to learn.")
        values = np.sort(values.repeat(list(counts.values())))
        self.labels = "real"
        draft.info |= {"labels": None, "mean": values.mean(), "deviation": values.std()}
        draft.notes.append(f"Labels: real values from {values[0]:g} to {values[-1]:g}")

    def _describe_classes(self, draft: Draft, counts: Counter[str], places: dict[str, str]) -> None:
        labels = in_order(counts)
        if len(labels) < 2:
            raise InputError(
                f"Every row of {self.input} has the label {labels[0]!r}. A classifier needs at "
                "least two classes: check label=."
            )
        if self.positive is not None and (self.positive not in labels or len(labels) > 2):
            raise InputError(
                f"positive={self.positive} must be one of two classes. {self.input} has: "
                f"{listed(labels)}."
            )
        if self.labels == "auto" and (joined := joined_label(labels)):
            separator = "" if joined[1] == "," else f" label_separator='{joined[1]}'"
            log.warning(
                f"{places[joined[0]]}: {joined[0]!r} counts as one class. If it is several labels, "
                f"add labels=multiple{separator}, and else labels=classes."
            )
        if self.labels == "auto" and len(labels) >= max(_ROWS_TO_JUDGE, 0.9 * counts.total()):
            raise InputError(
                f"{self.input} has {len(labels):,} labels in {counts.total():,} rows, so nearly "
                f"each row is a class of its own. Found {draft.kinds[0].found}. Check label=, or "
                "add labels=real or labels=classes."
            )
        _warn_of_slips(labels, places)
        if is_imbalanced(counts.values()):
            (common, most), *_, (rare, fewest) = counts.most_common()
            log.warning(
                f"The classes are imbalanced: {most:,} rows are {common[:40]!r}, and {fewest:,} "
                f"{rare[:40]!r}. Accuracy would hide the rare ones, so `train` chooses its model "
                "by macro_f1. task.class_weights=balanced may help it to find them."
            )
        self.labels = "classes"
        draft.info |= {"labels": labels, "label_counts": [counts[label] for label in labels]}
        draft.notes.append(f"Classes: {counted(labels, counts)}")


def _warn_of_slips(labels: list[str], places: dict[str, str]) -> None:
    spellings: dict[object, str] = {}
    for label in labels:
        value = as_number(label)
        loosely = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
        first = spellings.setdefault(loosely if value is None else value, label)
        if first != label:
            log.warning(f"{places[label]}: {label!r} and {first!r} count as two classes.")
    if _NO_GOLD_LABEL in labels and sum(label[0].isalpha() for label in labels) > 1:
        log.warning(f"{places[_NO_GOLD_LABEL]}: {_NO_GOLD_LABEL!r} counts as a class.")
    words = [label for label in labels if as_number(label) is None]
    if words and 2 * len(words) < len(labels):
        log.warning(f"{places[words[0]]}: {words[0]!r} counts as a class, among numbers.")
