"""A class or a number for each text, or for each pair of texts."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cache
from itertools import chain
from statistics import fmean
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from heedful.preprocessing.cleaning.labels import (
    LabelNumbers,
    as_number,
    check_separator,
    counted,
    in_order,
    is_imbalanced,
    joined_label,
    label_key,
    listed,
    may_be_codes,
)
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_REAL_LABEL
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.readers.annotations import merged
from heedful.preprocessing.readers.cells import Number
from heedful.preprocessing.readers.files import place
from heedful.preprocessing.readers.label_lists import numbered_flags, with_classes
from heedful.preprocessing.stages.base import Stage
from heedful.preprocessing.stages.label_sets import FoundLabels, KnownLabels, LabelNames
from heedful.preprocessing.stages.labelled import Info
from heedful.preprocessing.stages.multilabel import MultiLabelStage
from heedful.preprocessing.stages.texts import TextStage
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.split import named_field
from heedful.preprocessing.utils.arrays import Array
from heedful.preprocessing.utils.text import short

log = logging.getLogger(__name__)

_NO_GOLD_LABEL = "-"  # as in SNLI
_NO_CLASS = ("-1", "-1.0")  # among the numbers of classes that have names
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
        if self.label_separator is not None:
            raise InputError("label_separator= applies only to labels=multiple.")
        if self.label_names is not None and self.labels == "real":
            raise InputError("label_names= names classes, and these labels are real values.")

    def to_train_on(self, draft: Draft) -> Iterator[Labelled]:
        names, found = LabelNames(self.label_names, self.encoding), FoundLabels()
        dash_is_class = cache(self._dash_is_class)
        for record in self._read(self.input or "", draft, names):
            texts, label, file, line = record
            has_label = label and (label != _NO_GOLD_LABEL or dash_is_class())
            if not has_label or not all(texts):
                reason = "blank" if has_label else "no_label"
                draft.drop(reason, file, line, texts=texts, label=label)
                continue
            found.add(label, file, line)
            yield record if type(label) is str else record._replace(label=str(label))
        if found.counts and not names.names and self._is_real(found.places, found.counts.total()):
            self._describe_values(draft, found.counts, found.places)
        elif found.counts:
            self._describe_classes(draft, found, names.names)

    def to_score(self, pattern: str, info: Info, account: Account) -> Iterator[Labelled]:
        known, names = KnownLabels(info), LabelNames(self.label_names, self.encoding)
        no_gold = ("", _NO_GOLD_LABEL, *(_NO_CLASS if info.get("numbered") else ()))
        values: dict[str, str] = {}  # where each first stands
        for record in self._read(pattern, account, names, known.numbers):
            texts, label, file, line = record
            is_known = known.numbers.find(label) is not None
            if not is_known and label in no_gold:
                account.drop("no_label", file, line, texts=texts, label=label)
            elif not is_known and not any(texts):  # as a spreadsheet's row of totals
                account.drop("blank", file, line, texts=texts, label=label)
            elif known.labels:
                yield record._replace(label=known(label, file, line))
            else:
                value_of(label, values.setdefault(label, place(file, line)))
                yield record._replace(label=str(label))
        check_separator(".", values)

    def check_labels(self, theirs: Info, ours: Info, where: str) -> None:
        if (theirs["labels"] is None) != (ours["labels"] is None):
            kinds = ["classes" if info["labels"] else "real values" for info in (theirs, ours)]
            raise InputError(f"{where} has {kinds[0]} as labels, and the model gives {kinds[1]}.")
        if ours["labels"] is not None:
            super().check_labels(theirs, ours, where)

    def classes(self, info: Info, records: Iterable[Labelled]) -> Array | None:
        if info["labels"] is None:
            return None
        numbers = LabelNumbers.of(info)
        classes = np.fromiter((numbers[record.label] for record in records), np.int32)
        return np.unique(classes, return_inverse=True)[1]  # a stored class may have no row

    def target_fields(self, info: Info) -> list[pa.Field]:
        if info["labels"] is None:
            return [pa.field("label", pa.float64())]
        return [named_field("label", pa.int32(), info["labels"])]

    def targets(self, info: Info, records: list[Labelled]) -> list[float]:
        numbers = LabelNumbers.of(info)
        return [numbers[each.label] if numbers else value_of(each.label) for each in records]

    def _dash_is_class(self) -> bool:
        """It is beside a sign such as +, or as one of two classes."""
        records = self._read(self.input or "", Account(), LabelNames(None, None))
        labels = {record.label for record in records} - {"", _NO_GOLD_LABEL}
        has_signs = not all(any(map(str.isalnum, label)) for label in labels)
        return self.labels == "classes" or has_signs or len(labels) < 2

    def _read(
        self, pattern: str, account: Account, names: LabelNames, known: Collection[str] = ()
    ) -> Iterator[Labelled]:
        lists = with_classes(self.annotations(pattern, account), known, account)
        numbered = numbered_flags(lists, names.names, account)
        for texts, labels, file, line, _ in merged(numbered, self._agreed, account, one_each=True):
            if len(labels) > 1:
                raise InputError(
                    f"{place(file, line)}: label={self.label} holds {len(labels)} values, and a "
                    "record takes one. Keep one of them, or prepare with labels=multiple."
                )
            label = labels[0] if labels else ""
            if names.names:
                is_gold = label in names.names or label not in ("", _NO_GOLD_LABEL, *_NO_CLASS)
                label = names(label, file, line) if is_gold else ""
            yield Labelled(self.starts(texts), label, file, line)

    def _agreed(self, votes: list[list[str]]) -> list[str]:
        """The mean of real values, or else the most frequent class, and of equals the first."""
        labels = [label for label in chain(*votes) if label != _NO_GOLD_LABEL] or votes[0]
        values = [as_number(label, decimal_comma=self.labels == "real") for label in labels]
        numbers = [value for value in values if value is not None]
        is_real = self.labels == "real" or (self.labels == "auto" and any(n % 1 for n in numbers))
        if is_real and len(set(numbers)) > 1 and len(numbers) == len(labels):
            return [Number(fmean(numbers))]
        counts = Counter(map(label_key, labels))
        return sorted(labels, key=lambda label: -counts[label_key(label)])[:1]

    def _is_real(self, places: dict[str, str], rows: int) -> bool:
        if self.labels != "auto":
            return self.labels == "real"
        values = {value for value in map(as_number, places) if value is not None}
        if any(value % 1 for value in values):
            if may_be_codes(values, rows):
                check_separator(".", places)
                raise InputError(
                    f"The {rows:,} rows of {self.input} have only these labels, which may be "
                    f"amounts or codes: {listed(in_order(places))}. Add labels=real or "
                    "labels=classes."
                )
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

    def _describe_classes(self, draft: Draft, found: FoundLabels, names: list[str]) -> None:
        labels, counts, places = found.settle(draft, names, "label"), found.counts, found.places
        if len(counts) < 2:
            raise InputError(
                f"Every row of {self.input} has the label {min(counts)!r}. A classifier needs at "
                "least two classes: check label=."
            )
        if self.positive is not None and (self.positive not in labels or len(labels) > 2):
            raise InputError(
                f"positive={self.positive} must be one of two classes. {self.input} has: "
                f"{listed(labels)}."
            )
        if self.labels == "auto" and (joined := joined_label(in_order(counts))):
            separator = "" if joined[1] == "," else f" label_separator='{joined[1]}'"
            log.warning(
                f"{places[joined[0]]}: {joined[0]!r} counts as one class. If it is several labels, "
                f"add labels=multiple{separator}, and else labels=classes."
            )
        if self.labels == "auto" and len(counts) >= max(_ROWS_TO_JUDGE, 0.9 * counts.total()):
            raise InputError(
                f"{self.input} has {len(counts):,} labels in {counts.total():,} rows, so nearly "
                f"each row is a class of its own. Found {draft.kinds[0].found}. Check label=, or "
                "add labels=real or labels=classes."
            )
        _warn_of_slips(in_order(counts), places)
        if is_imbalanced(counts.values()):
            (common, most), *_, (rare, fewest) = counts.most_common()
            log.warning(
                f"The classes are imbalanced: {most:,} rows are {short(common)!r}, and {fewest:,} "
                f"{short(rare)!r}. Accuracy would hide the rare ones, so judge a model by its "
                "macro_f1 and the scores of each class."
            )
        self.labels = "classes"
        draft.info["label_counts"] = [counts[label] for label in labels]
        draft.notes.append(f"Classes: {counted(labels, counts)}")


def _warn_of_slips(labels: list[str], places: dict[str, str]) -> None:
    spellings: dict[object, str] = {}
    for label in labels:
        value = as_number(label)
        loosely = label_key(label).removesuffix(".")
        first = spellings.setdefault(loosely if value is None else value, label)
        if first != label:
            log.warning(f"{places[label]}: {label!r} and {first!r} count as two classes.")
    if _NO_GOLD_LABEL in labels and sum(label[0].isalpha() for label in labels) > 1:
        log.warning(f"{places[_NO_GOLD_LABEL]}: {_NO_GOLD_LABEL!r} counts as a class.")
    words = [label for label in labels if as_number(label) is None]
    if words and 2 * len(words) < len(labels):
        log.warning(f"{places[words[0]]}: {words[0]!r} counts as a class, among numbers.")
