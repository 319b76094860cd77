"""Prepared records with their tokens spelled out, for `heedful inspect`."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.split import Split
from heedful.preprocessing.utils.arrays import Array
from heedful.preprocessing.utils.text import printable

_RECORDS_AT_ONCE = 256


def inspect_lines(data: str, split: str, limit: int | None, format: str) -> Iterator[str]:
    if limit is not None and limit < 0:
        raise InputError(f"limit={limit} must be 0 or more, or null for all records.")
    folder = PreparedFolder.open(data)
    records = folder.train if split == "train" else folder.valid
    if records is None:
        raise InputError(f"{data} has no validation split.")
    indices = np.arange(len(records) if limit is None else min(limit, len(records)))
    for index, record in enumerate(spelled_records(folder, records, indices)):
        if format == "jsonl":
            yield json.dumps(record, ensure_ascii=False)
            continue
        yield f"{split} record {index}"
        width = max(map(len, record))
        for column, text in for_reading(records, _with_labels_in_place(record)).items():
            yield f"  {column:<{width}}  {text}"
        yield ""


def _with_labels_in_place(record: dict[str, Any]) -> dict[str, Any]:
    """A target of the masked LM reads TOKEN→LABEL."""
    if "masked_lm_labels" not in record:
        return record
    tokens = list(record["tokens"])
    for at, label in zip(record["masked_lm_positions"], record["masked_lm_labels"], strict=True):
        tokens[at] += f"→{label}"
    return record | {"tokens": tokens}


def spelled_records(
    folder: PreparedFolder, split: Split, indices: Array
) -> Iterator[dict[str, Any]]:
    """Records of a split, with tokens as strings."""
    for start in range(0, len(indices), _RECORDS_AT_ONCE):
        columns = []
        for field in split.schema:
            values = split.values(field.name, indices[start : start + _RECORDS_AT_ONCE])
            if attribute := (field.metadata or {}).get(b"spelled_by"):
                values = list(map(getattr(folder, attribute.decode()).tokens, values))
            columns.append(values)
        for row in zip(*columns, strict=True):
            yield dict(zip(split.schema.names, row, strict=True))


def for_reading(split: Split, record: dict[str, Any]) -> dict[str, str]:
    """Each column of a spelled record as one line of text, with classes by name."""
    texts = {}
    for column, value in record.items():
        items = value if isinstance(value, list) else [value]
        names = json.loads((split.schema.field(column).metadata or {}).get(b"names", "[]"))
        text = " ".join(
            str(names[item] if names and item in range(len(names)) else item) for item in items
        )
        texts[column] = printable(text)
    return texts
