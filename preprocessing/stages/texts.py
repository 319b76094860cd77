"""What the stages share that read a text or a pair, and its labels, from a table."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_POOLED_TOKENS
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.readers.annotations import Annotation, read_annotations
from heedful.preprocessing.readers.class_folders import classes_of_files, read_class_folders
from heedful.preprocessing.readers.columns import listing
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.readers.formats import detect_format
from heedful.preprocessing.readers.tables import open_table
from heedful.preprocessing.stages.base import later_setting
from heedful.preprocessing.stages.label_sets import KnownLabels
from heedful.preprocessing.stages.labelled import Encoded, Info, LabelledStage, R
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.tokenization.vocabulary import Vocabulary
from heedful.preprocessing.tokenization.windows import encode_starts, start_of, text_windows

IN_WINDOWS = "texts_read_in_windows"


@dataclass(kw_only=True)
class TextStage(LabelledStage):
    """Its records start with `texts`: one, or the two of a pair."""

    columns: ClassVar[tuple[str, ...]] = ("text", "text_pair", "label")
    file_settings: ClassVar[tuple[str, ...]] = (*LabelledStage.file_settings, "label_names")

    text: str | None = None
    text_pair: str | None = None
    label: str | None = None
    labels: str = "auto"
    positive: str | None = None
    label_separator: str | None = later_setting(None)
    label_names: str | None = later_setting(None)
    windows: bool = later_setting(True)  # a stored folder or model that lacks it cuts its texts

    @abstractmethod
    def targets(self, info: Info, records: list[R]) -> Iterable[Any]:
        """The value of each record's one target field."""

    def texts(self, record: R) -> list[str]:
        return list(record.texts)

    def encode(self, vocabulary: Vocabulary, info: Info, records: list[R]) -> Encoded:
        texts, targets = [record.texts for record in records], self.targets(info, records)
        encoded = Encoded()
        if not self.windows:
            starts = encode_starts(vocabulary, texts, self.max_length)
            for target, (parts, _) in zip(targets, starts, strict=True):
                ids, cut = vocabulary.template.fit(parts, self.max_length)
                encoded.add(ids, target)
                encoded.changed["records_cut_to_max_length"] += cut
            return encoded
        most = max(1, MAX_POOLED_TOKENS // self.max_length)
        found = text_windows(vocabulary, texts, self.max_length)
        for target, windows in zip(targets, found, strict=True):
            records_of_it = math.ceil(len(windows) / most)
            for number in range(records_of_it):
                encoded.add([*chain(*windows[number::records_of_it])], target)
            encoded.changed[IN_WINDOWS] += len(windows) > 1
        return encoded

    def build(self, draft: Draft) -> None:
        super().build(draft)
        if draft.changed[IN_WINDOWS]:
            draft.revise("windows")

    def starts(self, texts: list[str]) -> list[str]:
        """What is kept of a row as it is read."""
        return texts if self.windows else [start_of(text, self.max_length) for text in texts]

    def check_labels(self, theirs: Info, ours: Info, where: str) -> None:
        KnownLabels(ours).require(theirs["labels"], where)

    def facts_of_names(self) -> dict[str, Any]:
        patterns = filter(None, (self.input, self.valid_input))
        classes = [name for each in patterns for name in self._classes_of_files(each).values()]
        return {"class_folders": Counter(classes)} if classes else {}

    def annotations(self, pattern: str, account: Account) -> Iterator[Annotation]:
        if classes := self._classes_of_files(pattern):
            self.text, self.label = self.text or "text", self.label or "label"
            return read_class_folders(pattern, classes, self.encoding, account)
        return read_annotations(
            pattern,
            self._columns(pattern),
            format=self.format,
            header=self.header,
            encoding=self.encoding,
            account=account,
        )

    def _classes_of_files(self, pattern: str) -> dict[Path, str]:
        if self.format is not None or self.text_pair is not None:
            return {}
        return classes_of_files(pattern, self.text, self.encoding)

    def _columns(self, pattern: str) -> dict[str, str]:
        """Those of the texts, and last that of the labels."""
        if self.text is None or self.label is None:
            path = find_files(pattern)[0]
            table = open_table(path, detect_format(path, self.format, self.encoding), self.encoding)
            if table.layout.format != "fasttext":
                raise InputError(
                    f"Name the columns of {path} with text= and label=, and text_pair= for pairs. "
                    f"Found {listing(table.names)}. Texts that are no table need fastText's "
                    "__label__, or a file each in a folder for their class."
                )
            self.text, self.label = "text", "label"
        pair = {} if self.text_pair is None else {"text_pair": self.text_pair}
        columns = {"text": self.text, **pair, "label": self.label}
        if len(set(columns.values())) < len(columns):
            raise InputError(f"{'=, '.join(columns)}= must each name a column of its own.")
        return columns
