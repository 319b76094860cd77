"""The files of a model, in a folder or on the Hugging Face Hub."""

import logging
import re
from pathlib import Path, PurePosixPath

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.hub import HUB_PREFIX
from heedful.preprocessing.readers.hub_requests import (
    OFFLINE,
    REVISION,
    is_absent,
    is_offline,
    reason_for,
    revision_of,
)

log = logging.getLogger(__name__)

_PART = r"\w[\w.-]*"
_ADDRESS = re.compile(
    rf"({HUB_PREFIX}(models/)?)?(?P<name>{_PART}(/{_PART})?)(?P<before>(/{_PART})*)"
    rf"({REVISION}(?P<after>(/{_PART})*))?/?"
)


class ModelFiles:
    """Those in a folder. All that are found lie side by side."""

    def __init__(self, name: str | Path) -> None:
        self.name = str(name)

    def first(self, *choices: str) -> Path:
        """The first of these files that the model has. It must have one."""
        if file := next(filter(None, map(self._fetch, choices)), None):
            return file
        raise InputError(self._lacking(choices))

    def optional(self, *names: str) -> dict[str, Path]:
        return {name: file for name in names if (file := self._fetch(name))}

    def _fetch(self, name: str) -> Path | None:
        file = Path(self.name, name)
        return file if file.is_file() else None

    def _lacking(self, choices: tuple[str, ...]) -> str:
        return f"{self.name} has no {' and no '.join(choices)}."


class HubFiles(ModelFiles):
    """Those of one commit on the Hub, fetched into its cache. A failed request is an error."""

    def __init__(self, name: str, kind: str) -> None:
        """For a `name` that is not on the disk. `kind` is what it would have been there."""
        super().__init__(name)
        self._no_path = f"There is no {kind} at '{name}'"
        address = _ADDRESS.fullmatch(name)
        if address is None or Path(name).suffix in (".txt", ".json", ".ckpt", ".safetensors"):
            raise InputError(f"{self._no_path}. Check the path.")
        # `runs/typo` has the form of a Hub name, but where `runs` exists it is a wrong path.
        if not address["revision"] and Path(name.partition("/")[0]).exists():
            raise InputError(
                f"{self._no_path}. Check the path, or write {HUB_PREFIX}{name} for the Hub."
            )
        self._repository, self._revision = address["name"], revision_of(address)
        self._folder = PurePosixPath((address["before"] + (address["after"] or "")).lstrip("/"))
        self._pinned = False
        self._unknown: set[str] = set()  # not cached, and the Hub may not be asked

    def optional(self, *names: str) -> dict[str, Path]:
        found = super().optional(*names)
        if unknown := [name for name in names if name in self._unknown]:
            log.warning(
                f"HF_HUB_OFFLINE is set, and the cache has no {' and no '.join(unknown)} for "
                f"{self.name}. If the model has any, run once without that variable."
            )
        return found

    def _fetch(self, name: str) -> Path | None:
        from huggingface_hub import hf_hub_download

        path = self._folder / name
        if self._pinned and self._was_absent(path):
            return None
        try:
            file = Path(hf_hub_download(self._repository, str(path), revision=self._revision))
        except Exception as error:  # its transports have exceptions of their own
            if is_absent(error) or self._was_absent(path):
                return None
            if is_offline(error):
                self._unknown.add(name)
                return None
            raise InputError(self._failure(name, reason_for(error))) from error
        # The snapshot's folder is named after its commit. A push must not change the other files.
        self._revision, self._pinned = file.parents[len(path.parts) - 1].name, True
        return file

    def _was_absent(self, path: PurePosixPath) -> bool:
        """The cache remembers the Hub's 404s, each with its commit."""
        from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache

        cached = try_to_load_from_cache(self._repository, str(path), revision=self._revision)
        return cached is _CACHED_NO_EXIST

    def _lacking(self, choices: tuple[str, ...]) -> str:
        if unknown := [name for name in choices if name in self._unknown]:
            return self._failure(unknown[0], OFFLINE)
        if self._pinned:
            return super()._lacking(choices)
        return (
            f"{self._no_path}, and the Hub has no {' and no '.join(choices)} under that name. "
            "Check the path or the name. For a folder within a model, write NAME/FOLDER."
        )

    def _failure(self, file: str, reason: str) -> str:
        if self._pinned:
            return f"Cannot fetch {file} of {self.name} from the Hub. {reason}"
        return f"{self._no_path}, and none could be fetched from the Hub under that name. {reason}"
