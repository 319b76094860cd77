"""The page of a prepared folder."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from heedful.preprocessing.readers.cells import scalar_text
from heedful.preprocessing.readers.files import place
from heedful.preprocessing.reporting.blocks import (
    MOST_ROWS,
    Callout,
    Example,
    ExampleList,
    Histogram,
    Link,
    Mark,
    Marked,
    Note,
    Piece,
    Section,
    Share,
    Table,
    clipped,
    distinct,
    plain,
    spread,
)
from heedful.preprocessing.reporting.inspection import for_reading, spelled_records
from heedful.preprocessing.reporting.render import render
from heedful.preprocessing.reporting.summary import describe_input
from heedful.preprocessing.storage.draft import DROPPED_FILE
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.utils.arrays import Array
from heedful.preprocessing.utils.text import printable

PAGE_FILE = "report.html"

_SAMPLES = 6
_DROPPED_SAMPLES = 100  # of each reason
_MOST_WARNINGS = 100
_BARS = 12
_MEASURED_SOURCES = 200_000
_RULES = {
    "blank": "A text is empty.",
    "copy_of_source": "The two sides are equal. drop_copies=false keeps them.",
    "duplicate": "An earlier row is equal.",
    "further_annotation": "Several annotators' rows give one record.",
    "in_test_set": "It overlaps with a text of exclude={exclude}.",
    "in_validation": "It overlaps with the validation data.",
    "length_ratio": "One side is over max_ratio={max_ratio} times as long as the other.",
    "misaligned": "The sides' words do not explain each other. filter=false keeps them.",
    "no_answer": "It has no answer. With unanswerable=true, an empty one means that there is none.",
    "no_label": "It has no label.",
    "too_long": "A side has over max_length={max_length} tokens.",
    "wrong_language": "A side is unlike the others of its language. filter=false keeps them.",
}


def render_page(folder: PreparedFolder, report: dict[str, Any]) -> str:
    given = [(k, scalar_text(value)) for k, value in folder.settings.items() if value is not None]
    warnings = list(dict.fromkeys(report.get("warnings", ())))
    if (more := len(warnings) - _MOST_WARNINGS) > 0:
        warnings[_MOST_WARNINGS:] = [f"There were {more:,} more warnings."]
    sections = [
        Section("Warnings", [Callout(clipped(each), "warning") for each in warnings], headed=False),
        Section("Input", list(_input(report))),
        Section("Rows", list(_rows(folder, report))),
        Section("Masks" if "masking" in report else "Labels", list(_labels(folder, report))),
        Section("Filter", [_scores(**report["alignment"])] if "alignment" in report else []),
        Section("Dropped", [_dropped(folder, report["dropped"])] if report["dropped"] else []),
        Section("Lengths", list(_lengths(folder, report))),
        Section("Vocabulary", [_coverage(*each) for each in report["vocabularies"].items()]),
        Section("Samples", list(_samples(folder))),
        Section("Settings", [Table((), given)]),
    ]
    return render("prepared", f"Prepared {folder.task} data", sections)


def _input(report: dict[str, Any]) -> Iterator[Note | ExampleList]:
    yield from map(Note, describe_input(report | {"first_record": {}}))
    if fields := {name: plain(text) for name, text in report["first_record"].items()}:
        yield ExampleList([Example("First record", fields, {})], "")


def _rows(folder: PreparedFolder, report: dict[str, Any]) -> Iterator[Table]:
    counts = [(name, report[f"rows_{name}"]) for name in ("read", "kept", "dropped")]
    counts += [(f"changed: {how.replace('_', ' ')}", n) for how, n in report["changed"].items()]
    yield Table((), counts)
    rows = []
    for reason, count in report["dropped"].items():
        rule = _RULES.get(reason, "Its file marks it so.").format_map(folder.settings)
        rows.append([Link(name := reason.replace("_", " "), name, "dropped"), count, rule])
    if rows:
        yield Table(["Dropped as", "Rows", "Why"], rows)


def _dropped(folder: PreparedFolder, totals: dict[str, int]) -> ExampleList:
    examples, passed = [], Counter[str]()
    with (folder.path / DROPPED_FILE).open(encoding="utf-8", newline="\n") as file:
        for line in file:
            reason = line.split('"', 4)[3]  # the first value; parsing all lines would be slow
            if passed[reason] % -(-totals[reason] // _DROPPED_SAMPLES) == 0:
                examples.append(_dropped_row(json.loads(line)))
            passed[reason] += 1
    examples.sort(key=lambda example: -example.figures.get("score", -np.inf))
    kinds = {row: example.kinds for row, example in enumerate(examples)}
    shown = ExampleList.by_kind(kinds, examples.__getitem__, "rows", "", share=1).shown
    caption = f"{len(shown):,} of {passed.total():,} rows, from all over {DROPPED_FILE}."
    return ExampleList(shown, caption, {why.replace("_", " "): n for why, n in totals.items()})


def _dropped_row(entry: dict[str, Any]) -> Example:
    kind, where = entry.pop("reason").replace("_", " "), place(entry.pop("file"), entry.pop("line"))
    figures = {"score": entry.pop("score")} if "score" in entry else {}
    fields = {}
    for name, value in entry.items():
        items = value if isinstance(value, list) else [value]
        fields[name] = plain((" " if name in ("words", "tags") else " | ").join(map(str, items)))
    return Example(f"{where}: {kind}", fields, figures, [kind])


def _scores(threshold: float, edges: list[float], counts: list[int]) -> Histogram:
    used = np.flatnonzero(counts)
    starts = range(used[0] // 2 * 2, used[-1] + 1, 2)
    names = {at: f"{edges[at]:g} to {edges[at + 2]:g}" for at in starts}
    names |= {0: f"under {edges[2]:g}", len(counts) - 2: f"from {edges[-3]:g} on"}
    caption = f"Pairs by how well their words explain each other. Under {threshold:g} they go."
    return Histogram({names[at]: sum(counts[at : at + 2]) for at in starts}, caption)


def _lengths(folder: PreparedFolder, report: dict[str, Any]) -> Iterator[Histogram]:
    for name, figures in report["splits"].items():
        split = getattr(folder, name)
        if "source" in split.schema.names:
            rows = spread(len(split), _MEASURED_SOURCES)
            sample = f", a sample of the {len(split):,}" if len(rows) < len(split) else ""
            counts = np.bincount(split.row_lengths("source", rows))
            yield _histogram(f"{name}, sources{sample}", counts)
            name += ", targets after their start token"
        yield _histogram(name, np.array(figures["length_counts"]))


def _histogram(name: str, counts: Array) -> Histogram:
    step = -(-len(counts) // _BARS)
    starts = range(counts.nonzero()[0][0] // step * step, len(counts), step)
    ends = ((n, min(n + step, len(counts)) - 1) for n in starts)
    names = [f"{low} tokens" if low == high else f"{low} to {high} tokens" for low, high in ends]
    records, tokens = counts.sum(), counts @ np.arange(len(counts))
    caption = (
        f"{name}: {records:,} records, {tokens:,} tokens, {tokens / records:.1f} on average, "
        f"{len(counts) - 1:,} at most"
    )
    bars = dict(zip(names, np.add.reduceat(counts, starts).tolist(), strict=True))
    return Histogram(bars, caption)


def _coverage(name: str, vocabulary: dict[str, Any]) -> Table:
    shares = {
        f"covered by the {int(rank):,} most frequent": share
        for rank, share in vocabulary["share_covered_by_top"].items()
    }
    shares["unknown tokens"] = vocabulary["unknown_share"]
    if vocabulary["unknown_character_share"] is not None:  # the first format did not measure it
        shares["unknown characters"] = vocabulary["unknown_character_share"]
    caption = (
        f"{name}: {vocabulary['size']:,} entries, of which the training split uses "
        f"{vocabulary['entries_used']:,}"
    )
    return Table((), [(what, Share(share)) for what, share in shares.items()], caption)


def _labels(folder: PreparedFolder, report: dict[str, Any]) -> Iterator[Note | Table]:
    notes = report["notes"]
    if counts := folder.info.get("label_counts"):
        parts = map(Share, np.divide(counts, sum(counts)))
        rows = list(zip(distinct(folder.info["labels"]), counts, parts, strict=True))
        caption = f"The first {MOST_ROWS} of {len(rows):,}." if len(rows) > MOST_ROWS else ""
        yield Table(["Class", "Rows", "Share"], rows[:MOST_ROWS], caption)
        notes = [note for note in notes if not note.startswith(("Classes: ", "Without the "))]
    if (masking := report.get("masking")) is None:
        yield from map(Note, notes)
        return
    shares = {
        "tokens that are targets": masking["target_share"],
        "targets shown as [MASK]": masking["mask_share"],
        "targets shown as a random token": masking["random_share"],
        "targets left unchanged": masking["unchanged_share"],
        "pairs that are IsNext": report.get("is_next_share"),
    }
    yield Table((), [(what, Share(share)) for what, share in shares.items() if share is not None])


def _samples(folder: PreparedFolder) -> Iterator[Note | ExampleList]:
    split, examples = folder.train, []
    indices = spread(len(split), _SAMPLES)
    if masked := "masked_lm_positions" in split.schema.names:
        yield Note("Above each target stands its label.")
    for index, record in zip(indices, spelled_records(folder, split, indices), strict=True):
        where, texts = f"Record {index:,}", for_reading(split, record)
        fields = {column: plain(text) for column, text in texts.items()}
        if masked:
            fields = {"tokens": _with_targets(record, folder.vocabulary.specials.mask)}
            if folder.settings["next_sentence"]:
                where += f": {texts['is_random_next']}"
        examples.append(Example(where, fields, {}))
    yield ExampleList(examples, "")


def _with_targets(record: dict[str, Any], mask: str | None) -> Marked:
    pieces = [Piece(printable(token)) for token in record["tokens"]]
    for at, label in zip(record["masked_lm_positions"], record["masked_lm_labels"], strict=True):
        marks: dict[str | None, Mark] = {label: "unchanged", mask: "masked"}
        mark = marks.get(record["tokens"][at], "random")
        pieces[at] = pieces[at]._replace(mark=mark, above=printable(label))
    return [each for piece in pieces for each in (piece, Piece(" "))]
