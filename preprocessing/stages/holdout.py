"""What labelled data is not trained on: a validation split, and whatever gives held texts away."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from heedful.preprocessing.cleaning.labels import counted, listed
from heedful.preprocessing.cleaning.overlap import ROWS_OF_A_PHRASE, is_short, overlapping
from heedful.preprocessing.cleaning.selection import (
    among,
    choose_groups,
    choose_stratified,
    fewest_to_validate,
    is_stratified,
    linked_groups,
    text_key,
    validation_count,
)
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.tables import read_table
from heedful.preprocessing.storage.corpus import FATES, TRAIN, VALID
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.spool import Spool
from heedful.preprocessing.utils.arrays import Array, scramble

if TYPE_CHECKING:
    from heedful.preprocessing.stages.labelled import LabelledStage

log = logging.getLogger(__name__)

# Up to here all texts are compared with all, so that a split loses no row. Beyond it validation is
# a small part, and so are the rows that have to go.
_COMPARED_CHARACTERS = 10_000_000


def content_of(record: Any) -> dict[str, Any]:
    return {name: each for name, each in record._asdict().items() if name not in ("file", "line")}


@dataclass
class Holdout:
    stage: "LabelledStage"
    draft: Draft
    spool: Spool
    keys: Array  # (records, texts)
    fates: Array  # (records,) which it changes

    def exclude(self, tests: list[list[str]]) -> None:
        if tests:
            self._drop("in_test_set", among(*self._record_keys(tests)))
        if not np.any(self.fates == TRAIN):
            raise self.stage.nothing_left(self.draft)

    def split_off(self) -> list[Any]:
        kept = self.fates == TRAIN
        keys, classes, seed = self.keys[kept], self._classes[kept], self.stage.seed
        classes = np.unique(classes, return_inverse=True)[1]  # with no gap
        groups = self._groups(self.stage.input or "", self._records(kept))
        count, alike = self._count(classes, groups), keys
        if count and self.spool.characters <= _COMPARED_CHARACTERS:
            alike = overlapping([*self._texts(kept)], (), keys.ravel()).reshape(keys.shape)
            if len(np.unique(alike)) < len(np.unique(keys)):
                self.draft.revise("near-copies stay together")
        # Where shared texts tie most of the records together, fewer ties have to do.
        for ties in alike, alike[:, :1], groups[0][:, None] if groups else keys[:, :1]:
            # Each text stands as a record of its own, tied to its partner: so a text that is first
            # in one pair and second in another links the two.
            width = ties.shape[1]
            shared = (each.repeat(width) for each in (np.arange(len(keys)), *groups))
            linked = linked_groups([ties.ravel(), *shared])
            in_valid = choose_groups(linked, keys[:, :width].ravel(), count * width, seed)[::width]
            if in_valid.sum() >= count / 2:
                break
        if classes.any() and not is_stratified(in_valid, classes):
            in_valid = choose_stratified(linked[::width] // width, keys[:, 0], classes, count, seed)
            self.draft.revise("stratified")
        if not in_valid.any():
            self.stage.warn_of_no_split()
        elif groups and classes.any() and np.ptp(classes[in_valid]) == 0:
            log.warning("The validation groups have only one class. Raise valid_size=.")
        self.fates[np.flatnonzero(kept)[in_valid]] = VALID
        return list(self._records(self.fates == VALID))

    def keep_apart(self, valid: list[Any]) -> None:
        """Drop the training records that overlap with these, or that are of their groups."""
        if not valid:
            return
        texts, kept = list(map(self.stage.texts, valid)), self.fates == TRAIN
        ours, theirs = self._record_keys(texts)
        leaks = kept & among(ours, theirs)
        copied, copies = np.unique(ours[leaks], return_counts=True)
        frequent = np.flatnonzero(among(theirs, copied[copies >= ROWS_OF_A_PHRASE]))
        phrases = among(ours, theirs[[at for at in frequent if all(map(is_short, texts[at]))]])
        if self.stage.valid_input is not None and self.stage.group is not None:
            (groups,) = self._groups(self.stage.input or "", self._records())
            theirs_too = among(groups, *self._groups(self.stage.valid_input, iter(valid)))
            leaks, phrases = leaks | (kept & theirs_too), phrases & ~theirs_too
        if leaks.any() and not np.array_equal(leaks, kept):
            leaks &= ~phrases
            # No class is emptied. Nor may one that keeps its rows for that outweigh all others.
            spared = leaks & ~np.isin(self._classes, self._classes[kept & ~leaks])
            leaks = kept if spared.sum() > np.sum(kept & ~leaks) else leaks & ~spared
        self.stage.drop_overlap(kept, leaks, partial(self._drop, "in_validation"))
        if seen := int(among(theirs, ours[among(ours, theirs) & (self.fates == TRAIN)]).sum()):
            self.draft.notes.append(f"Validation records whose text is also trained on: {seen:,}")

    def recount(self) -> None:
        """Training follows the classes' counts, and rows may have gone."""
        info, stay = self.draft.info, np.isin(self.fates, (TRAIN, VALID))
        if "label_counts" not in info or stay.all():
            return
        counts = np.array(info["label_counts"])
        had_rows = np.flatnonzero(counts)
        counts[had_rows] = np.bincount(self._classes[stay], minlength=len(had_rows))
        info["label_counts"] = counts.tolist()
        left = Counter(dict(zip(info["labels"], info["label_counts"], strict=True)))
        self.draft.notes.append(f"Without the dropped rows: {counted(info['labels'], left)}")
        if emptied := [info["labels"][at] for at in had_rows if not counts[at]]:
            log.warning(f"No row is left to train on of: {listed(emptied)}.")

    def _count(self, classes: Array, groups: list[Array]) -> int:
        total, asked = len(classes), self.stage.valid_size
        count = validation_count(total, asked)
        if count >= total:
            raise InputError(f"valid_size= asks for {count:,} of {total:,} records. Ask for fewer.")
        if asked is None and 0 < count < (fewest := fewest_to_validate(np.bincount(classes))):
            self.draft.revise("enough to validate on")
            count = fewest
        if count and groups:
            sizes = np.sort(np.unique(groups[0], return_counts=True)[1])
            if len(sizes) == 1:
                raise InputError(f"All rows have the same {self.stage.group!r}: check group=.")
            count = max(count, int(sizes[(len(sizes) - 1) // 2]))  # room for a usual group
        return count

    def _record_keys(self, held: list[list[str]]) -> tuple[Array, Array]:
        """Of the input's records and of these: equal where all texts overlap, in either order."""
        texts = list(chain.from_iterable(held))
        keys = np.concatenate([np.fromiter(map(text_key, texts), np.uint64), self.keys.ravel()])
        alike = overlapping(texts, self._texts(), keys).astype(np.uint64)
        sums = scramble(alike).reshape(-1, self.keys.shape[1]).sum(1)
        return sums[len(held) :], sums[: len(held)]

    def _groups(self, pattern: str, records: Iterator[Any]) -> list[Array]:
        """No column of keys, or that of `group=`. A record with an empty cell has no group."""
        stage = self.stage
        if stage.group is None:
            return []
        reading = {name: getattr(stage, name) for name in ("format", "header", "encoding")}
        rows = read_table(pattern, {"group": stage.group}, **reading)
        cells = {(file, line): cell for (cell,), file, line in rows}
        names = (cells[each.file, each.line] or stage.texts(each)[0] for each in records)
        try:
            return [np.fromiter(map(text_key, names), np.uint64)]
        except (KeyError, AttributeError):
            raise InputError(
                f"group= needs a table with a row for each record, and {pattern} is not read as "
                "one. Give all columns by name, or all by position."
            ) from None

    @cached_property
    def _classes(self) -> Array:
        classes = self.stage.classes(self.draft.info, self._records())
        return np.zeros(len(self.keys), np.int8) if classes is None else classes

    def _drop(self, reason: str, chosen: Array) -> None:
        for each in self._records(chosen):
            file, line = getattr(each, "file", ""), getattr(each, "line", 0)
            self.draft.drop(reason, file or self.stage.input or "", line, **content_of(each))
            self.draft.revise("leaks are dropped")
            self.draft.rows_kept -= 1
        self.fates[chosen] = FATES.index(reason)

    def _records(self, chosen: Array | None = None) -> Iterator[Any]:
        return map(self.stage.record_type._make, self.spool.records(chosen))

    def _texts(self, chosen: Array | None = None) -> Iterator[str]:
        return chain.from_iterable(map(self.stage.texts, self._records(chosen)))
