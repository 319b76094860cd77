"""Running a stage: the folder appears whole, or not at all."""

import copy
import dataclasses
import hashlib
import json
import logging
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import chain, islice
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from heedful.preprocessing.engines.base import Engine, code_version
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
    checksums_of,
    files_of_prepare,
    read_manifest,
)
from heedful.preprocessing.storage.shards import Shards
from heedful.preprocessing.storage.split import LENGTHS_FILE, RECORDS_FILE, SUMS_FILE, damaged
from heedful.preprocessing.storage.writing import refuse_others, replacing_folder, visible_entries
from heedful.preprocessing.utils.text import some_of

_SETTINGS_WITHOUT_EFFECT = ("out", "workers", "scheduler", "overwrite")
_NAMES_SHOWN = 3

_Files = dict[str, list[Path]]  # by the setting that names them


def prepare(stage: Stage) -> str:
    """Write the stage's prepared folder, and return a summary for the user."""
    with ExitStack() as stack:
        warnings = stack.enter_context(_noting_warnings())
        stage = copy.copy(stage.resolved())  # building resolves the settings that were left open
        stage.check()
        out = Path(stage.out or "").expanduser()
        try:
            files = _files_of(stage)
            stamps = _stamps(files)
            engine = stack.enter_context(closing(stage.engine([*chain(*files.values())])))
            request = _describe_request(stage, files, engine)
            if _is_up_to_date(stage, request, out):  # first, since the folder may be read-only
                report = PreparedFolder.open(out, check_whole=True).report
                return f"{stage.out} is up to date.\n{summarize(report)}"
        except OSError as error:
            raise InputError(f"Cannot prepare {stage.out}: {error}") from error
        replaced = partial(_replaced_files, stage, request, files)
        new = stack.enter_context(replacing_folder(out, replaced, last=MANIFEST_FILE))
        # Shards hold the files' names too, and none may outlast a change that was undone.
        identity = _hash_json([request, stamps, type(stage).__name__, code_version()])
        with Shards(engine, new.scratch, identity) as shards:
            with _reading_unchanged(stage, stamps), Draft(new.path, shards) as draft:
                stage.build(draft)
            report = _finish(stage, draft, request, warnings)
            new.publish()  # while a kill would still find the shards
    return f"Prepared {stage.task} data in {stage.out} (see its {PAGE_FILE}).\n{summarize(report)}"


@contextmanager
def _noting_warnings() -> Iterator[list[logging.LogRecord]]:
    """Those of this thread, which also gives the workers'."""
    logger, handler = logging.getLogger("heedful"), BufferingHandler(sys.maxsize)
    thread = threading.get_ident()
    handler.addFilter(lambda record: record.levelno >= logging.WARNING and record.thread == thread)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)


def _files_of(stage: Stage) -> _Files:
    patterns = {name: getattr(stage, name) for name in (*stage.file_settings, "add_tokens")}
    return {name: find_files(each) for name, each in patterns.items() if each is not None}


def _stamps(files: _Files) -> dict[str, tuple[int, ...]]:
    """Any write moves a file's time of change, which no program can set back."""
    paths = [split_sheet(file)[0] for file in chain(*files.values())]
    paths += [inner for path in paths if path.is_dir() for inner in path.rglob("*")]
    found = {str(path): path.stat() for path in paths if path.is_file()}
    return {
        name: (each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in found.items()
    }


@contextmanager
def _reading_unchanged(stage: Stage, stamps: dict[str, tuple[int, ...]]) -> Iterator[None]:
    """The input is read several times. A change is also the cause of whatever else went wrong."""

    def check() -> None:
        now = _stamps(_files_of(stage))
        if changed := sorted({name for name, _ in now.items() ^ stamps.items()}):
            raise InputError(
                f"{some_of(changed, _NAMES_SHOWN)} changed while the input was read, so nothing "
                "was written. Run the command again once the files stay as they are."
            )

    try:
        yield
    except Exception:
        check()
        raise
    check()


def _describe_request(stage: Stage, files: _Files, engine: Engine) -> dict[str, Any]:
    """All that decides the output, with files named by their content."""
    request = {"task": stage.task, **dataclasses.asdict(stage)}
    for field in dataclasses.fields(stage):
        as_before = field.metadata.get("later") and request[field.name] == field.default
        if as_before or field.name in _SETTINGS_WITHOUT_EFFECT:
            del request[field.name]
    for file in chain(*files.values()):
        if not file.is_dir():
            require_regular_file(file)
    absolute = {name: [file.absolute() for file in each] for name, each in files.items()}
    for each in absolute.values():
        engine.require([split_sheet(file)[0] for file in each])
    hashes = engine.map(_hash_file, [*chain(*absolute.values())])
    request |= {name: list(islice(hashes, len(each))) for name, each in files.items()}
    if stage.vocabulary is not None:
        request["vocabulary"] = [each.fingerprint for each in stage.given_vocabularies]
    return request | stage.facts_of_names()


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


def _is_up_to_date(stage: Stage, request: dict[str, Any], out: Path) -> bool:
    """A folder that was prepared from something else is refused, unless it may be replaced."""
    if stage.overwrite or not (files_of_prepare(out) and (out / MANIFEST_FILE).exists()):
        return False
    defaults = {field.name: field.default for field in dataclasses.fields(stage)}
    # Either may lack a newer setting.
    manifest = read_manifest(out)
    now, earlier = defaults | request, defaults | manifest["request"]
    now |= {name: each for name, each in manifest["defaults"].items() if not now[name]}
    if changed := [name for name in now if now[name] != earlier.get(name)]:
        raise InputError(
            f"{stage.out} was prepared from other files or settings (changed: "
            f"{', '.join(changed)}). Add overwrite=true to replace it, or choose another out=."
        )
    # Two models may share a vocabulary, and still differ as training's start or in direction.
    given, recorded = stage.given_vocabularies, (manifest["checkpoint"], manifest["direction"])
    if not given or manifest["checkpoint"] is None:
        return True
    return recorded == (given[0].checkpoint or "", given[0].languages)


def _replaced_files(stage: Stage, request: dict[str, Any], files: _Files, out: Path) -> list[str]:
    if not (ours := files_of_prepare(out)):
        refuse_others(out, visible_entries(out))
    elif not stage.overwrite and not (out / MANIFEST_FILE).exists():
        raise damaged(out, f"it has no {MANIFEST_FILE}")
    _is_up_to_date(stage, request, out)  # another command may have written it meanwhile
    replaced = {out.resolve() / name for name in ours}
    replaced |= {file.parent for file in replaced}  # as saved data sets, these are inputs too
    for name, each in files.items():
        if any(file.resolve() in replaced for file in each):
            pattern = getattr(stage, name)
            raise InputError(f"{name}={pattern} is a part of out=, which would be replaced.")
    return ours


def _finish(
    stage: Stage, draft: Draft, request: dict[str, Any], warnings: list[logging.LogRecord]
) -> dict[str, Any]:
    for name, split in list(draft.splits.items()):
        if not len(split):
            shutil.rmtree(draft.splits.pop(name).path)
    if "train" not in draft.splits:
        raise stage.nothing_left(draft)
    if draft.rows_read != draft.rows_kept + draft.dropped.total():
        raise RuntimeError(f"The {stage.task} stage lost count of its rows")

    vocabularies = {name: each.fingerprint for name, each in draft.vocabularies.items()}
    vocabulary = next(iter(draft.vocabularies.values()))
    # The first format that could hold this data, so that it keeps its fingerprint in later ones.
    first_format = max(draft.info.get("format_version", 1), vocabulary.format_version)
    of_files = {how for layout in chain(*draft.groups.values()) for how in layout.revisions}
    revisions = [*draft.revisions, *sorted(of_files)]
    defaults = {} if request["max_length"] else {"max_length": stage.max_length}
    request = request | defaults
    fingerprint = _hash_json([first_format, request, vocabularies, *revisions])
    for name, vocabulary in draft.vocabularies.items():
        vocabulary.save(draft.path / name)
    for split in draft.splits.values():
        split.describe_for_datasets(fingerprint)
    _write_json(draft.path / "dataset_dict.json", {"splits": list(draft.splits)})
    report = build_report(stage.task, draft)
    _write_json(draft.path / REPORT_FILE, report)

    resolved = {
        "vocab_size": len(vocabulary),
        "lowercase": vocabulary.lowercase,
        "strip_accents": vocabulary.strip_accents,
    }
    records = [f"{name}/{file}" for name in draft.splits for file in (RECORDS_FILE, LENGTHS_FILE)]
    settings = dataclasses.asdict(stage)
    settings.pop("scheduler", None)  # an address has no place in data, or in a model
    engine = draft.shards.engine
    checksums = list(engine.map(checksums_of, [draft.path / name for name in records]))
    sums = [
        f"{name}/{SUMS_FILE}" for name in draft.splits if (draft.path / name / SUMS_FILE).exists()
    ]
    manifest = {
        "format_version": FORMAT_VERSION,
        "task": stage.task,
        "fingerprint": fingerprint,
        "settings": settings | resolved,
        "info": draft.info,
        "files": report["files"],
        "request": request,
        "defaults": defaults,  # what the settings that follow the data became
        "checkpoint": vocabulary.checkpoint or "",  # None is for a folder that does not know
        "direction": vocabulary.languages,  # of what gave the vocabulary
        "vocabularies": vocabularies,
        "splits": {name: len(split) for name, split in draft.splits.items()},
        "file_sizes": {name: (draft.path / name).stat().st_size for name in records + sums},
        "checksums": dict(zip(records, checksums, strict=True)),
    }
    # Some are about this machine or this attempt, so they are no part of the stored figures.
    shown = report | {"warnings": [record.getMessage() for record in warnings]}
    list(engine.map(partial(_write_page, manifest, shown), [draft.path]))
    _write_json(draft.path / MANIFEST_FILE, manifest)
    return report


def _write_page(manifest: dict[str, Any], report: dict[str, Any], path: Path) -> None:
    page = render_page(PreparedFolder.described_by(manifest, path), report)
    (path / PAGE_FILE).write_text(page, encoding="utf-8")


def _write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")
