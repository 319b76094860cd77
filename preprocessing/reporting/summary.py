"""The figures of a prepared folder, and their short summary."""

from typing import Any

import numpy as np

from heedful.preprocessing.storage.draft import DROPPED_FILE, Draft
from heedful.preprocessing.tokenization.vocabulary import Vocabulary
from heedful.preprocessing.utils.arrays import Array


def build_report(task: str, draft: Draft) -> dict[str, Any]:
    vocabularies = {
        name: _coverage(vocabulary, draft.token_counts[name])
        for name, vocabulary in draft.vocabularies.items()
    }
    return {
        "task": task,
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
        f"Rows: {report['rows_read']:,} read, {report['rows_kept']:,} kept, "
        f"{report['rows_dropped']:,} dropped"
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
        if vocabulary["tokens"]:
            line += f", {vocabulary['unknown_share']:.2%} of training tokens unknown"
        lines.append(line)
    return "\n".join(f"  {line}" for line in [*lines, *report["notes"]])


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


def _coverage(vocabulary: Vocabulary, counts: Array) -> dict[str, Any]:
    unknown = int(counts[vocabulary.unk_id])
    ordinary = np.delete(counts, vocabulary.special_ids)
    tokens = int(ordinary.sum()) + unknown
    covered = np.cumsum(np.sort(ordinary)[::-1]) / max(tokens, 1)
    ranks = [10**power for power in range(1, 7) if 10**power < len(covered)] + [len(covered)]
    return {
        "size": len(vocabulary),
        "entries_used": int(np.count_nonzero(ordinary)),
        "tokens": tokens,
        "unknown_share": unknown / max(tokens, 1),
        "share_covered_by_top": {str(rank): float(covered[rank - 1]) for rank in ranks if rank},
    }
