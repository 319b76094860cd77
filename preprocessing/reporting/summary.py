"""The figures of a prepared folder, and their short summary."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from heedful.preprocessing.storage.draft import DROPPED_FILE, Draft
from heedful.preprocessing.tokenization.vocabulary import Vocabulary
from heedful.preprocessing.utils.arrays import Array
from heedful.preprocessing.utils.text import printable, some_of

_FILES_SHOWN = 6
_CHARACTERS_SHOWN = 80


def build_report(task: str, draft: Draft) -> dict[str, Any]:
    vocabularies = {
        name: _coverage(vocabulary, draft.token_counts[name], draft.characters[name])
        for name, vocabulary in draft.vocabularies.items()
    }
    return {
        "task": task,
        "files": [
            group[0].kind | {"files": [[*filter(None, (x.file, x.partner))] for x in group]}
            for group in draft.groups.values()
        ],
        "first_record": {name: _start_of(value) for name, value in draft.first_record.items()},
        "rows_read": draft.rows_read,
        "rows_kept": draft.rows_kept,
        "rows_dropped": draft.dropped.total(),
        "dropped": dict(sorted(draft.dropped.items())),
        "changed": dict(sorted((+draft.changed).items())),
        "splits": {name: _lengths(split.length_counts) for name, split in draft.splits.items()},
        "vocabularies": vocabularies,
        **draft.figures,
        "notes": draft.notes,
    }


def summarize(report: dict[str, Any]) -> str:
    lines = [
        *describe_input(report),
        f"Rows: {report['rows_read']:,} read, {report['rows_kept']:,} kept, "
        f"{report['rows_dropped']:,} dropped",
    ]
    if report["dropped"]:
        lines.append(f"Dropped (see {DROPPED_FILE}): {_counts(report['dropped'])}")
    if report["changed"]:
        lines.append(f"Changed: {_counts(report['changed'])}")
    for name, split in report["splits"].items():
        lines.append(
            f"{name.capitalize()}: {split['records']:,} records, {split['tokens']:,} tokens; "
            f"length {split['mean_length']:.1f} on average, {split['max_length']:,} at most"
        )
    for name, vocabulary in report["vocabularies"].items():
        line = f"Vocabulary ({name}): {vocabulary['size']:,} entries"
        if fit := vocabulary["tokens_per_word"]:
            line += f", {fit:.2f} tokens a word"
        if (share := vocabulary["unknown_character_share"]) is not None:
            line += f", {share:.2%} of the training text's characters unknown"
        lines.append(line)
    return "\n".join(f"  {printable(line)}" for line in [*lines, *report["notes"]])


def describe_input(report: dict[str, Any]) -> Iterator[str]:
    """What was read, and how."""
    for group in report["files"]:
        files, columns = group["files"], group["columns"]
        how = [group["format"], *(f"{setting}={column}" for setting, column in columns.items())]
        if group["languages"]:
            how.append(" to ".join(group["languages"]))
        yield f"Read ({', '.join(how)}): {some_of(list(map(' with '.join, files)), _FILES_SHOWN)}"
    if record := report["first_record"]:
        yield "First record: " + "; ".join(f"{name} {text!r}" for name, text in record.items())


def _start_of(value: object) -> str:
    text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
    return text if len(text) <= _CHARACTERS_SHOWN else f"{text[:_CHARACTERS_SHOWN]}..."


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in counts.items())


def _lengths(counts: Array) -> dict[str, Any]:
    records, tokens = int(counts.sum()), int(counts @ np.arange(len(counts)))
    return {
        "records": records,
        "tokens": tokens,
        "mean_length": tokens / records,
        "max_length": len(counts) - 1,
        "length_counts": counts.tolist(),
    }


def _coverage(vocabulary: Vocabulary, counts: Array, characters: Counter[str]) -> dict[str, Any]:
    unknown = int(counts[vocabulary.unk_id])
    ordinary = np.delete(counts, vocabulary.special_ids)
    tokens = int(ordinary.sum()) + unknown
    covered = np.cumsum(np.sort(ordinary)[::-1]) / max(tokens, 1)
    ranks = [10**power for power in range(1, 7) if 10**power < len(covered)] + [len(covered)]
    return {
        "size": len(vocabulary),
        "entries_used": int(np.count_nonzero(ordinary)),
        "tokens": tokens,
        "tokens_per_word": characters["tokens"] / max(characters["words"], 1),
        "unknown_share": unknown / max(tokens, 1),
        "unknown_character_share": characters["unknown"] / max(characters["all"], 1),
        "share_covered_by_top": {str(rank): float(covered[rank - 1]) for rank in ranks if rank},
    }
