"""A prepared folder while a stage is building it."""

import json
import logging
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa

from heedful.preprocessing.readers.account import Account, FileLayout
from heedful.preprocessing.storage.shards import Shards
from heedful.preprocessing.storage.split import SplitWriter
from heedful.preprocessing.storage.spool import Spool
from heedful.preprocessing.tokenization.vocabulary import (
    TARGET_TOKENIZER_FILE,
    TOKENIZER_FILE,
    Vocabulary,
)
from heedful.preprocessing.utils.arrays import Array

log = logging.getLogger(__name__)

DROPPED_FILE = "dropped.jsonl"
_UNKNOWN_SHARE_TO_WARN = 0.05
_ONCE_READ_AS_TEXT = ("quoted_tsv", "fasttext", "brat")


class Draft(Account, ExitStack):
    """Takes a stage's splits, vocabulary and accounts. Leaving its `with` closes its files."""

    def __init__(self, path: Path, shards: Shards) -> None:
        Account.__init__(self)
        ExitStack.__init__(self)
        self.path = path
        self.shards = shards
        self.scratch = shards.scratch  # deleted afterwards
        self.vocabularies: dict[str, Vocabulary] = {}  # by file name
        self.splits: dict[str, SplitWriter] = {}
        self.info: dict[str, Any] = {}  # for the task, through the manifest
        self.figures: dict[str, Any] = {}  # for the report, beside those that every task has
        self.notes: list[str] = []  # further lines of the summary
        self.rows_read = 0
        self.rows_kept = 0
        self.first_record: dict[str, Any] = {}  # as it was read
        self.token_counts: dict[str, Array] = {}  # in the training split, by vocabulary file
        self.characters: dict[str, Counter[str]] = {}  # likewise: "all", and the "unknown" ones
        self._dropped_file = self.enter_context(open_dropped(path / DROPPED_FILE))

    def set_vocabulary(self, vocabulary: Vocabulary, target: Vocabulary | None = None) -> None:
        self.vocabularies = {TOKENIZER_FILE: vocabulary}
        if target is not None and target is not vocabulary:
            self.vocabularies[TARGET_TOKENIZER_FILE] = target
        for name, each in self.vocabularies.items():
            self.token_counts[name] = np.zeros(len(each), np.int64)
            self.characters[name] = Counter()

    def split(self, name: str, schema: pa.Schema) -> SplitWriter:
        """Start the split "train" or "valid". One that stays empty is left out."""
        self.splits[name] = SplitWriter(self.path / name, schema)
        self.callback(self.splits[name].close)
        return self.splits[name]

    def spool(self, name: str) -> Spool:
        return Spool(self.scratch / name)

    def add_layout(self, layout: FileLayout) -> None:
        super().add_layout(layout)
        self.info.setdefault("layout", layout.kind)
        if layout.format in _ONCE_READ_AS_TEXT:
            layout.revise(layout.format)

    def drop(self, reason: str, file: str, line: int, **content: Any) -> None:
        super().drop(reason, file, line)
        self._dropped_file.write(dropped_line(reason, file, line, content))

    def add_token_counts(self, counts: Array, *, target: bool = False) -> None:
        """Of the training split, for the figures on vocabulary coverage."""
        totals = list(self.token_counts.values())[-1 if target else 0]
        totals += counts

    def count_unknown(
        self, file: str, characters: Counter[str], *, training: bool, target: bool = False
    ) -> None:
        """Take the `count_characters` of a file's text, and warn if many are unknown."""
        if characters["as_ascii"]:
            self.revise("punctuation as in OPUS")
        if training:
            list(self.characters.values())[-1 if target else 0].update(characters)
        if characters["unknown"] > _UNKNOWN_SHARE_TO_WARN * characters["all"]:
            log.warning(
                f"{characters['unknown'] / characters['all']:.1%} of the characters of {file} are "
                "unknown to the vocabulary. Check that it suits the language, or train a larger "
                "one."
            )


def open_dropped(path: Path) -> TextIO:
    """A file's name may hold bytes that are not text."""
    return path.open("w", encoding="utf-8", errors="backslashreplace")


def dropped_line(reason: str, file: str, line: int, content: dict[str, Any]) -> str:
    entry = {"reason": reason, "file": file, "line": line, **content}
    return json.dumps(entry, ensure_ascii=False) + "\n"
