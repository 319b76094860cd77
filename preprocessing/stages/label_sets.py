"""Which labels the training data has and in which order, and which of them a file means."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from heedful.preprocessing.cleaning.labels import LabelNumbers, in_order, label_key, unknown_label
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_LABELS
from heedful.preprocessing.readers.arrow import stored_classes
from heedful.preprocessing.readers.files import place
from heedful.preprocessing.readers.label_lists import read_label_names
from heedful.preprocessing.stages.labelled import Info
from heedful.preprocessing.storage.draft import Draft

log = logging.getLogger(__name__)


class LabelNames:
    """Those of `label_names=`, if it is given. A label is then one of them, or its number."""

    def __init__(self, pattern: str | None, encoding: str | None) -> None:
        self.names = read_label_names(pattern, encoding) if pattern else []
        self._numbers = LabelNumbers(self.names, numbered=True)
        self._numbers |= {str(number): number for number in range(len(self.names))}

    def __call__(self, label: str, file: str, line: int) -> str:
        if not self.names:
            return label
        if (number := self._numbers.find(label)) is None:
            raise InputError(
                f"{place(file, line)}: the label {label[:40]!r} is not one of the "
                f"{len(self.names):,} label names, nor the number of one, counted from 0. Check "
                "the column, label_separator= and label_names=."
            )
        return self.names[number]


class FoundLabels:
    """Those of the training data, as it is read."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.places: dict[str, str] = {}  # where each first stands

    def add(self, label: str, file: str, line: int) -> None:
        self.counts[label] += 1
        if label not in self.places:
            self.places[label] = place(file, line)

    def settle(self, draft: Draft, names: Sequence[str], setting: str) -> list[str]:
        """In the order of `names`, or else in the one that is stored with that column, or sorted.

        A label gets its most frequent spelling, which then has the counts of the others too.
        """
        first = draft.kinds[0]
        stored = names or stored_classes(Path(first.file), first.format, first.columns.get(setting))
        spellings = {label_key(name): name for name in stored}
        for label in sorted(self.counts.keys() - stored, key=lambda x: (-self.counts[x], x)):
            if (usual := spellings.setdefault(label_key(label), label)) != label:
                log.warning(f"{self.places[label]}: {label[:40]!r} is read as {usual[:40]!r}.")
                draft.changed["labels_in_another_case_or_form"] += self.counts[label]
                draft.revise("spellings of a label are one")
                self.counts[usual] += self.counts.pop(label)
                self.places.setdefault(usual, self.places[label])
        labels = [*stored, *in_order(self.counts.keys() - stored)]
        if len(labels) > MAX_LABELS:
            raise InputError(
                f"{first.file} has {len(labels):,} labels, and the limit is {MAX_LABELS:,}. Check "
                f"{setting}=, or keep the most frequent."
            )
        if not names and labels != in_order(self.counts):
            draft.revise("labels keep their stored order")
        draft.info |= {"labels": labels} | ({"numbered": True} if stored else {})
        return labels


class KnownLabels:
    """Those of the training data or a model, as it spells them."""

    def __init__(self, info: Info) -> None:
        self.labels: list[str] = info["labels"]
        self.numbers = LabelNumbers.of(info)
        self._told: set[str] = set()

    def __call__(self, label: str, file: str, line: int | None = None) -> str:
        number = self.numbers.find(label)
        if number is not None and (self.labels[number] == label or label in self._told):
            return self.labels[number]
        where = file if line is None else place(file, line)
        if number is None:
            raise unknown_label(where, label, self.labels)
        self._told.add(label)
        if label_key(label) == label_key(self.labels[number]):
            log.warning(f"{where}: {label[:40]!r} is read as {self.labels[number][:40]!r}.")
        return self.labels[number]

    def spelled(self, label: str) -> str:
        """One that has passed before, with no further word."""
        self._told.add(label)
        return self(label, "")

    def require(self, labels: Iterable[str], folder: str) -> None:
        for label in labels:
            self(label, folder)
