"""Running a stage: the folder appears whole, or not at all."""

import copy
import dataclasses
import hashlib
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.files import find_files, require_regular_file, split_sheet
from heedful.preprocessing.reporting.page import PAGE_FILE, render_page
from heedful.preprocessing.reporting.summary import build_report, summarize
from heedful.preprocessing.stages.base import Stage
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.prepared import (
    FORMAT_VERSION,
    MANIFEST_FILE,
    REPORT_FILE,
    PreparedFolder,
)

_SETTINGS_WITHOUT_EFFECT = ("out", "workers", "overwrite")


def prepare(stage: Stage) -> str:
    """Write the stage's prepared folder, and return a summary for the user."""
    stage = copy.copy(stage)  # building resolves the settings that were left open
    stage.check()
    out = Path(stage.out or "").expanduser().resolve()
    try:
        request = _describe_request(stage)
        if (report := _report_if_up_to_date(stage, out, request)) is not None:
            return f"{stage.out} is up to date.\n{summarize(report)}"
        out.parent.mkdir(parents=True, exist_ok=True)
        # Beside the target, so that the last step is a rename within one file system.
        with tempfile.TemporaryDirectory(prefix=f".{out.name}.partial-", dir=out.parent) as work:
            folder, scratch = Path(work, "folder"), Path(work, "scratch")
            folder.mkdir()
            scratch.mkdir()
            with Draft(folder, scratch) as draft:
                stage.build(draft)
            report = _finish(stage, draft, request)
            if out.exists():
                out.rename(Path(work, "replaced"))
            folder.rename(out)
    except OSError as error:
        raise InputError(f"Cannot prepare {stage.out}: {error}") from error
    return f"Prepared {stage.task} data in {stage.out} (see its {PAGE_FILE}).\n{summarize(report)}"


def _describe_request(stage: Stage) -> dict[str, Any]:
    """All that decides the output, with files named by their content."""
    request = {"task": stage.task, **dataclasses.asdict(stage)}
    for field in dataclasses.fields(stage):
        as_before = field.metadata.get("later") and request[field.name] == field.default
        if as_before or field.name in _SETTINGS_WITHOUT_EFFECT:
            del request[field.name]
    for name in stage.file_settings:
        if request.get(name) is not None:
            request[name] = [_hash_file(file) for file in find_files(request[name])]
    if stage.vocabulary is not None:
        request["vocabulary"] = [each.fingerprint for each in stage.given_vocabularies]
    return request


def _hash_file(path: Path) -> str:
    path, sheet = split_sheet(path)
    if sheet is not None:
        return _hash_json([_hash_file(path), sheet])
    if path.is_dir():
        return _hash_json([_hash_file(child) for child in sorted(path.iterdir())])
    require_regular_file(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _report_if_up_to_date(
    stage: Stage, out: Path, request: dict[str, Any]
) -> dict[str, Any] | None:
    """The report of a folder that needs no work, or None if `out` may be written."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return None
    try:
        manifest = json.loads((out / MANIFEST_FILE).read_text(encoding="utf-8"))
        earlier, _ = dict(manifest["request"]), manifest["format_version"]
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"out={stage.out} exists and is not a prepared folder, so it is never replaced. "
            "Choose another out=, or remove it yourself."
        ) from None
    if stage.overwrite:
        for name in stage.file_settings:
            pattern = getattr(stage, name)
            if pattern and any(out in file.resolve().parents for file in find_files(pattern)):
                raise InputError(f"{name}={pattern} lies inside out=, which would be replaced.")
        return None
    defaults = {field.name: field.default for field in dataclasses.fields(stage)}
    now, earlier = defaults | request, defaults | earlier  # either may lack a newer setting
    if changed := [name for name in now if now[name] != earlier.get(name)]:
        raise InputError(
            f"{stage.out} was prepared from other files or settings (changed: "
            f"{', '.join(changed)}). Add overwrite=true to replace it, or choose another out=."
        )
    return PreparedFolder.open(out).report


def _finish(stage: Stage, draft: Draft, request: dict[str, Any]) -> dict[str, Any]:
    for name, split in list(draft.splits.items()):
        if not len(split):
            shutil.rmtree(draft.splits.pop(name).path)
    if "train" not in draft.splits:
        raise stage.nothing_left(draft)
    if draft.rows_read != draft.rows_kept + draft.dropped.total():
        raise RuntimeError(f"The {stage.task} stage lost count of its rows")

    vocabularies = {name: each.fingerprint for name, each in draft.vocabularies.items()}
    fingerprint = _hash_json([FORMAT_VERSION, request, vocabularies])
    for name, vocabulary in draft.vocabularies.items():
        vocabulary.save(draft.path / name)
    for split in draft.splits.values():
        split.describe_for_datasets(fingerprint)
    _write_json(draft.path / "dataset_dict.json", {"splits": list(draft.splits)})
    report = build_report(stage.task, draft)
    _write_json(draft.path / REPORT_FILE, report)

    vocabulary = next(iter(draft.vocabularies.values()))
    resolved = {
        "vocab_size": len(vocabulary),
        "lowercase": vocabulary.lowercase,
        "strip_accents": vocabulary.strip_accents,
    }
    manifest = {
        "format_version": FORMAT_VERSION,
        "task": stage.task,
        "fingerprint": fingerprint,
        "settings": dataclasses.asdict(stage) | resolved,
        "info": draft.info,
        "request": request,
        "vocabularies": vocabularies,
        "splits": {name: len(split) for name, split in draft.splits.items()},
        "file_sizes": {
            f"{name}/{file.name}": file.stat().st_size
            for name, split in draft.splits.items()
            for file in sorted(split.path.iterdir())
            if file.suffix != ".json"
        },
    }
    page = render_page(PreparedFolder.described_by(manifest, draft.path), report)
    (draft.path / PAGE_FILE).write_text(page, encoding="utf-8")
    _write_json(draft.path / MANIFEST_FILE, manifest)
    return report


def _write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")
