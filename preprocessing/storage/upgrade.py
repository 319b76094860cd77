"""Prepared folders of earlier formats, as today's. No other code knows how they differ."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from heedful.preprocessing.readers.languages import code_of
from heedful.preprocessing.storage.split import FRAMED_COLUMNS, Split
from heedful.preprocessing.tokenization.vocabulary import Vocabulary
from heedful.preprocessing.utils.arrays import blocks_of


def upgrade(manifest: dict[str, Any]) -> dict[str, Any]:
    request = manifest.get("request", {})
    if language := request.get("language"):  # a code of three letters may have stayed as typed
        request = request | {"language": code_of(language) or language}
    lacking: dict[str, Any] = {"files": [], "checksums": {}, "checkpoint": None}
    lacking |= {"defaults": {"max_length": 128}}  # which did not follow the data
    if "direction" not in manifest and manifest.get("task") == "translation":
        manifest = manifest | {"checkpoint": None}  # no translator was recorded
    return lacking | {"direction": None} | manifest | {"request": request}


def upgrade_report(report: dict[str, Any]) -> dict[str, Any]:
    unmeasured = {"tokens_per_word": None, "unknown_character_share": None}
    vocabularies = {name: unmeasured | each for name, each in report["vocabularies"].items()}
    return {"files": [], "first_record": {}} | report | {"vocabularies": vocabularies}


def check_form(split: Split, vocabularies: tuple[Vocabulary, Vocabulary], max_length: int) -> None:
    """A split that was stored with no checksum must at least be well formed."""
    source, target = vocabularies
    limits = {"segment_ids": 2}  # a column's numbers are from 0 to below its limit
    for field in split.schema:
        metadata = field.metadata or {}
        if spelled_by := metadata.get(b"spelled_by"):
            limits[field.name] = len(source if spelled_by == b"vocabulary" else target)
        elif field.name.endswith("_positions"):
            limits[field.name] = max_length
        elif b"names" in metadata:
            limits[field.name] = len(json.loads(metadata[b"names"]))
    for batch in split.batches:
        batch.validate(full=True)
        for field, column in zip(batch.schema, batch.columns, strict=True):
            is_list, limit = pa.types.is_list(field.type), limits.get(field.name)
            values = column.values if is_list else column
            broken = is_list and len(column.flatten()) != len(values)
            if broken or (limit and np.any(np.asarray(values).astype(np.uint32) >= limit)):
                raise ValueError(f"{split.path.name} has a broken {field.name} column")
    for block in blocks_of(len(split)):
        for name in set(FRAMED_COLUMNS) & set(split.schema.names):
            ids, lengths = split.ragged(name, np.arange(block.start, block.stop))
            start = (target if name == "target" else source).start_id
            stated = lengths if name == "source" else split.lengths[block]
            firsts = ids[lengths.cumsum() - lengths]
            if np.any((firsts != start) | (stated < 1) | (stated > lengths)):
                raise ValueError(f"{split.path.name} has a broken {name} column")
