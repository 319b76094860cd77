"""A prepared folder, as training and evaluation read it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.split import Split
from heedful.preprocessing.tokenization.vocabulary import Vocabulary

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"
REPORT_FILE = "report.json"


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

    @classmethod
    def open(cls, path: str | Path) -> "PreparedFolder":
        path = Path(path).expanduser()
        return cls.described_by(read_manifest(path), path)

    @classmethod
    def described_by(cls, manifest: dict[str, Any], path: Path) -> "PreparedFolder":
        try:
            for name, size in manifest["file_sizes"].items():
                if (found := (path / name).stat().st_size) != size:
                    raise ValueError(f"{name} has {found:,} bytes instead of {size:,}")
            vocabularies = [
                Vocabulary.load_recorded(path / name, fingerprint, path / MANIFEST_FILE)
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
            )
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise _damaged(path, error) from error

    @property
    def report(self) -> dict[str, Any]:
        """Counts, lengths, and what was dropped and why."""
        try:
            return dict(json.loads((self.path / REPORT_FILE).read_text(encoding="utf-8")))
        except (OSError, ValueError) as error:
            raise _damaged(self.path, error) from error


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
        raise _damaged(path, f"cannot read {MANIFEST_FILE}: {error}") from error
    if newer:
        raise InputError(
            f"{path} has format version {manifest['format_version']}, and this heedful reads "
            f"version {FORMAT_VERSION}. Upgrade heedful, or prepare the data again."
        )
    return manifest


def _damaged(path: Path, cause: object) -> InputError:
    return InputError(
        f"The prepared folder {path} is damaged ({cause}). Prepare it again with overwrite=true."
    )
