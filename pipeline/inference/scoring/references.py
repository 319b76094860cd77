"""What a translator is scored on, and the files of other systems' translations."""

import logging
from collections.abc import Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from heedful.pipeline.inference.scoring.translation_scores import Reference
from heedful.pipeline.inference.search.engine import Origin
from heedful.pipeline.model import Model
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account, FileLayout
from heedful.preprocessing.readers.files import extension, find_files
from heedful.preprocessing.readers.pairs import read_pairs
from heedful.preprocessing.readers.queries import QuerySource, read_texts
from heedful.preprocessing.readers.segments import read_segments
from heedful.preprocessing.stages.translation import TranslationStage
from heedful.preprocessing.storage.prepared import PreparedFolder

log = logging.getLogger(__name__)

_OF_RECORDS = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".xlsx", ".parquet")


class References(NamedTuple):
    """Scores need the text as it was written, and never one decoded from ids."""

    name: str
    sources: Sequence[str]  # none, where only the references are given
    targets: Sequence[str]
    origins: Sequence[Origin] = ()

    @classmethod
    def from_validation(cls, data: PreparedFolder) -> "References":
        assert data.valid is not None
        rows = np.arange(len(data.valid))
        sources, targets = (data.valid.values(f"{s}_text", rows) for s in ("source", "target"))
        return cls(validation_name(data), sources, targets)

    @classmethod
    def from_files(cls, reading: dict[str, Any], model: Model | None) -> "References":
        """Every line, however blank or long. The `model`'s data fixes the columns and direction."""
        name, account = reading.get("target") or reading.get("input", ""), Account()
        if model is not None:
            layout = dict(model.info.get("layout", {"format": "text"}))
            columns = TranslationStage.columns
            inherited = ("header",) if layout.pop("inferred", False) else ("header", *columns)
            account.add_layout(FileLayout(file="the model's data", **layout))
            if "input" in reading and reading.keys().isdisjoint(columns):
                reading = {key: model.settings.get(key) for key in inherited} | reading
        files = find_files(reading["target"]) if reading.keys() >= {"source", "target"} else []
        are_several = len(files) > 1 and len(find_files(reading["source"])) == 1
        readings = [reading | {"target": str(file)} for file in files] if are_several else [reading]
        pairs, *others = (list(read_pairs(**each, account=account)) for each in readings)
        account.warn_of_dropped(name)
        _tell_direction(account)
        sources, targets = [pair.source for pair in pairs], [pair.target for pair in pairs]
        if others:
            targets = _together([targets, *([pair.target for pair in each] for each in others)])
        elif "input" not in reading and not _have_tabs(sources):
            targets = _parted_at_tabs(targets)
        origins = [Origin(pair.file, pair.line) for pair in pairs]
        return cls(name, sources, targets, origins)._checked()

    @classmethod
    def from_target(
        cls, target: str, hypotheses: str, format: str | None, encoding: str | None
    ) -> "References":
        """Files that are each as long as the hypotheses are several references, and else parts."""
        files = [_lines([file], format, encoding) for file in find_files(target)]
        if len(files) > 1 and set(map(len, files)) == {len(_translations(hypotheses, encoding))}:
            return cls(target, [], _together(files))._checked()
        return cls(target, [], _parted_at_tabs(list(chain(*files))))._checked()

    def read_translations(self, pattern: str, encoding: str | None) -> list[str]:
        """One for each reference."""
        lines, wanted = _translations(pattern, encoding), len(self.targets)
        # Blank lines at the end of one file put nothing out of line.
        if any(line.strip() for line in (*lines[wanted:], *self.targets[len(lines) :])):
            raise InputError(
                f"{pattern} has {len(lines):,} translations, and {self.name} has {wanted:,} "
                "references. Line N of one must belong to line N of the other."
            )
        return lines[:wanted] + [""] * (wanted - len(lines))

    def _checked(self) -> "References":
        if not self.targets:
            raise InputError(f"{self.name} is empty: it holds nothing to score.")
        return self


def validation_name(data: PreparedFolder) -> str:
    return f"the validation split of {data.path}"


def names_translations(name: str) -> bool:
    """A checkpoint is a folder, or a name on the Hub."""
    path = Path(name).expanduser()
    return path.exists() and not path.is_dir()


def _translations(pattern: str, encoding: str | None) -> list[str]:
    """Plain lines, or records as `heedful translate` writes them."""
    if extension((files := find_files(pattern))[0]) in _OF_RECORDS:
        sources = (QuerySource(path=f, text="translation", encoding=encoding) for f in files)
        try:
            lines = [row.texts[0] for each in sources for row in read_texts(each, pairs=False)]
        except InputError as error:  # its advice names the settings of `predict`
            if "text=" not in str(error):
                raise
            raise InputError(
                f"{pattern} has no column named translation. Rename the column, or give a "
                ".txt file with a line for each reference."
            ) from error
    else:
        lines = _lines(files, None, encoding)
    return lines


def _together(files: list[list[str]]) -> list[str]:
    return list(map(Reference, zip_longest(*files, fillvalue="")))


def _have_tabs(lines: list[str]) -> bool:
    """In most of them. A stray one is text."""
    return 2 * sum("\t" in line.strip() for line in lines) >= len(lines)


def _parted_at_tabs(lines: list[str]) -> list[str]:
    return [Reference(line.split("\t")) for line in lines] if _have_tabs(lines) else lines


def _tell_direction(account: Account) -> None:
    """Where a table names its languages, and the model does not know its own."""
    first, last = account.kinds[0], account.kinds[-1]
    if last.languages and last.columns and not first.languages and first.columns != last.columns:
        log.info(f"{last.file} is read as {' to '.join(last.languages)}.")


def _lines(files: list[Path], format: str | None, encoding: str | None) -> list[str]:
    return [text for file in files for _, text in read_segments(file, format, encoding)[1]]
