"""A prepared folder, as training and evaluation read it."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.languages import are_opposite, languages_in
from heedful.preprocessing.storage.checksums import (
    block_sums_of,
    checksum,
    is_sampled_whole,
    write_block_sums,
)
from heedful.preprocessing.storage.split import (
    LENGTHS_FILE,
    RECORDS_FILE,
    SPLIT_FILES,
    Split,
    damaged,
)
from heedful.preprocessing.storage.upgrade import check_form, upgrade, upgrade_report
from heedful.preprocessing.tokenization.loading import load_recorded
from heedful.preprocessing.tokenization.vocabulary import (
    TARGET_TOKENIZER_FILE,
    TOKENIZER_FILE,
    Vocabulary,
)

FORMAT_VERSION = 3
MANIFEST_FILE = "manifest.json"
REPORT_FILE = "report.json"

_OTHER_FILES = (MANIFEST_FILE, REPORT_FILE, "report.html", "dropped.jsonl", "dataset_dict.json")
_KINDS_OF_SUM = {True: "whole", False: "sampled"}


@dataclass(frozen=True, kw_only=True)
class PreparedFolder:
    path: Path
    task: str
    settings: dict[str, Any]  # the stage's fields, resolved
    info: dict[str, Any]  # facts that the task needs, such as its labels
    fingerprint: str  # of the content, wherever the folder lies
    vocabulary: Vocabulary
    target_vocabulary: Vocabulary  # the same object, unless the two sides have their own
    train: Split
    valid: Split | None
    checkpoint: str | None = None  # the model that gave the vocabulary, as `init=` would name it

    @classmethod
    def open(cls, path: str | Path, *, check_whole: bool = False) -> "PreparedFolder":
        """Every rank opens it, so large records are only sampled, and checked as they are read."""
        path = Path(path).expanduser()
        manifest = read_manifest(path)
        folder = cls.described_by(manifest, path)
        try:
            for name, sums in manifest["checksums"].items():
                whole = check_whole or not block_sums_of(path / name).exists()
                if checksum(path / name, whole=whole) != sums[_KINDS_OF_SUM[whole]]:
                    raise ValueError(f"{name} has changed since it was written")
            for name in manifest["splits"]:
                if f"{name}/{RECORDS_FILE}" not in manifest["checksums"]:
                    vocabularies = folder.vocabulary, folder.target_vocabulary
                    check_form(Split(path / name), vocabularies, folder.settings["max_length"])
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise damaged(path, error) from error
        return folder

    @classmethod
    def described_by(cls, manifest: dict[str, Any], path: Path) -> "PreparedFolder":
        try:
            is_reversed = are_opposite(languages_in(manifest["info"]), manifest["direction"] or ())
            for name, size in manifest["file_sizes"].items():
                if (found := (path / name).stat().st_size) != size:
                    raise ValueError(f"{name} has {found:,} bytes instead of {size:,}")
            vocabularies = [
                load_recorded(path / name, fingerprint, path / MANIFEST_FILE)
                for name, fingerprint in manifest["vocabularies"].items()
            ]
            return cls(
                path=path,
                task=manifest["task"],
                settings=manifest["settings"],
                info=manifest["info"],
                fingerprint=manifest["fingerprint"],
                vocabulary=vocabularies[0],
                target_vocabulary=vocabularies[-1],
                train=Split(path / "train"),
                valid=Split(path / "valid") if "valid" in manifest["splits"] else None,
                checkpoint=None if is_reversed else manifest["checkpoint"] or None,
            )
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise damaged(path, error) from error

    @property
    def report(self) -> dict[str, Any]:
        """Counts, lengths, and what was dropped and why."""
        try:
            return upgrade_report(json.loads((self.path / REPORT_FILE).read_text(encoding="utf-8")))
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise damaged(self.path, error) from error


def checksums_of(path: Path) -> dict[str, str]:
    """For the manifest. Beside large records it also writes a sum for each block."""
    if path.name == RECORDS_FILE and not is_sampled_whole(path):
        write_block_sums(path)
    return {kind: checksum(path, whole=whole) for whole, kind in _KINDS_OF_SUM.items()}


def read_manifest(path: Path) -> dict[str, Any]:
    if not path.is_dir():
        raise InputError(f"There is no prepared folder at '{path}'. `heedful prepare` makes one.")
    if not (path / MANIFEST_FILE).is_file():
        raise InputError(
            f"{path} has no {MANIFEST_FILE}: it is not a prepared folder, or its preparation did "
            "not finish. Run `heedful prepare` to its end."
        )
    try:
        manifest = dict(json.loads((path / MANIFEST_FILE).read_text(encoding="utf-8-sig")))
        newer = manifest["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise damaged(path, f"cannot read {MANIFEST_FILE}: {error}") from error
    if newer:
        raise InputError(
            f"{path} has format version {manifest['format_version']}, and this heedful reads "
            f"up to version {FORMAT_VERSION}. Upgrade heedful, or prepare the data again."
        )
    return upgrade(manifest)


def files_of_prepare(path: Path) -> list[str]:
    """What `prepare` wrote in a folder, even a damaged one. Nothing, in any other folder."""
    splits = [name for name in ("train", "valid") if (path / name / LENGTHS_FILE).is_file()]
    vocabularies = [TOKENIZER_FILE, TARGET_TOKENIZER_FILE]
    with suppress(OSError, ValueError, LookupError, TypeError):
        manifest = json.loads((path / MANIFEST_FILE).read_text(encoding="utf-8-sig"))
        if "request" in manifest and "format_version" in manifest:
            splits = [name for name in ("train", "valid") if name in manifest["splits"]]
            vocabularies = [name for name in vocabularies if name in manifest["vocabularies"]]
    of_splits = [f"{split}/{name}" for split in splits for name in SPLIT_FILES]
    return [*of_splits, *vocabularies, *_OTHER_FILES] if splits else []
