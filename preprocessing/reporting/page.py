"""The page of a prepared folder."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from heedful.preprocessing.readers.cells import scalar_text
from heedful.preprocessing.reporting.blocks import (
    Example,
    ExampleList,
    Histogram,
    Mark,
    Marked,
    Note,
    Piece,
    Section,
    Share,
    Table,
    plain,
    spread,
)
from heedful.preprocessing.reporting.inspection import for_reading, spelled_records
from heedful.preprocessing.reporting.render import render
from heedful.preprocessing.reporting.summary import describe_input
from heedful.preprocessing.storage.draft import DROPPED_FILE
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.utils.text import printable

PAGE_FILE = "report.html"

_SAMPLES = 6
_DROPPED_SAMPLES = 10
_BARS = 64
_TARGETS_LEGEND = [
    Piece("Above each target stands its label. Targets are "),
    Piece("masked", "masked"),
    Piece(", "),
    Piece("random", "random"),
    Piece(" or "),
    Piece("unchanged", "unchanged"),
    Piece("."),
]


def render_page(folder: PreparedFolder, report: dict[str, Any]) -> str:
    given = [(k, scalar_text(value)) for k, value in folder.settings.items() if value is not None]
    sections = [
        Section("Input", [Note(printable(line)) for line in describe_input(report)]),
        Section("Rows", list(_rows(folder, report))),
        Section("Lengths", [_lengths(*split) for split in report["splits"].items()]),
        Section("Vocabulary", [_coverage(*each) for each in report["vocabularies"].items()]),
        Section("Masks and labels", list(_labels(report))),
        Section("Samples", list(_samples(folder))),
        Section("Settings", [Table((), given)]),
    ]
    return render("prepared", f"Prepared {folder.task} data", sections, controls=False)


def _rows(folder: PreparedFolder, report: dict[str, Any]) -> Iterator[Table | ExampleList]:
    counts = [(name, report[f"rows_{name}"]) for name in ("read", "kept", "dropped")]
    for group in ("dropped", "changed"):
        counts += [(f"{group}: {why.replace('_', ' ')}", n) for why, n in report[group].items()]
    yield Table((), counts)
    if report["dropped"]:
        with (folder.path / DROPPED_FILE).open(encoding="utf-8") as file:
            entries = list(map(json.loads, islice(file, _DROPPED_SAMPLES)))
        examples = [
            Example("", {key: plain(printable(str(each))) for key, each in entry.items()}, {})
            for entry in entries
        ]
        yield ExampleList(examples, f"The first rows of {DROPPED_FILE}.")


def _lengths(name: str, split: dict[str, Any]) -> Histogram:
    counts = np.array(split["length_counts"])
    step = -(-len(counts) // _BARS)
    starts = range(0, len(counts), step)
    names = [f"length {n}" if step == 1 else f"length {n} to {n + step - 1}" for n in starts]
    caption = (
        f"{name}: {split['records']:,} records, {split['tokens']:,} tokens, "
        f"{split['mean_length']:.1f} on average"
    )
    bars = dict(zip(names, np.add.reduceat(counts, starts).tolist(), strict=True))
    return Histogram(bars, ("0", f"{split['max_length']:,} tokens"), caption)


def _coverage(name: str, vocabulary: dict[str, Any]) -> Table:
    shares = {
        f"covered by the {int(rank):,} most frequent": share
        for rank, share in vocabulary["share_covered_by_top"].items()
    }
    shares["unknown tokens"] = vocabulary["unknown_share"]
    shares["unknown characters"] = vocabulary["unknown_character_share"]
    caption = (
        f"{name}: {vocabulary['size']:,} entries, of which the training split uses "
        f"{vocabulary['entries_used']:,}"
    )
    return Table((), [(what, Share(share)) for what, share in shares.items()], caption)


def _labels(report: dict[str, Any]) -> Iterator[Note | Table]:
    if (masking := report.get("masking")) is None:
        yield from (Note(printable(note)) for note in report["notes"])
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
        yield Note(_TARGETS_LEGEND)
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
