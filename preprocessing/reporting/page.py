"""The report as one HTML page that needs no other file, no script and no network."""

import json
from collections.abc import Iterable, Iterator, Mapping
from html import escape
from importlib.resources import files
from itertools import islice
from typing import Any

import numpy as np

from heedful.preprocessing.readers.cells import scalar_text
from heedful.preprocessing.reporting.inspection import for_reading, spelled_records
from heedful.preprocessing.reporting.summary import describe_input
from heedful.preprocessing.storage.draft import DROPPED_FILE
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.utils.text import printable

PAGE_FILE = "report.html"
STYLE = (files("heedful.preprocessing.reporting") / "page.css").read_text("utf-8")  # of all pages

_SAMPLES = 6
_DROPPED_SAMPLES = 10
_BARS = 64
_STYLE = """
.tokens { overflow-wrap: anywhere }
meter { width: 12rem; margin-right: .6rem }
.bars { display: flex; align-items: end; gap: 1px; height: 7rem; border-bottom: 1px solid }
.bars div { flex: 1; background: var(--bar) }
.axis { display: flex; justify-content: space-between; opacity: .75 }
.sample { border-top: 1px solid var(--line); padding: .5rem 0 }
.tokens { line-height: 2.3; margin: 0 }
ruby { white-space: nowrap; padding: 0 .15rem; border-radius: .2rem }
rt { font-size: 75% }
.masked { background: #3f7fbf50 } .random { background: #e0803060 } .same { background: #40a06060 }
"""


def render_page(folder: PreparedFolder, report: dict[str, Any]) -> str:
    title = _text(f"Prepared {folder.task} data")
    sections = {
        "Input": [f"<p>{_text(line)}</p>" for line in describe_input(report)],
        "Rows": _rows(folder, report),
        "Lengths": [_histogram(name, split) for name, split in report["splits"].items()],
        "Vocabulary": [_coverage(name, each) for name, each in report["vocabularies"].items()],
        "Masks and labels": _labels(report),
        "Samples": _samples(folder),
        "Settings": [_settings(folder)],
    }
    bodies = {name: "\n".join(parts) for name, parts in sections.items()}
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            '<meta http-equiv="Content-Security-Policy" '
            "content=\"default-src 'none'; style-src 'unsafe-inline'\">",
            f"<title>{title}</title><style>{STYLE}{_STYLE}</style><h1>{title}</h1>",
            *(f"<h2>{name}</h2>\n{body}" for name, body in bodies.items() if body),
            "</html>\n",
        ]
    )


def _settings(folder: PreparedFolder) -> str:
    given = {name: value for name, value in folder.settings.items() if value is not None}
    return _table({name: _text(scalar_text(value)) for name, value in given.items()})


def _text(value: object) -> str:
    return escape(printable(str(value)))


def _table(rows: Mapping[str, str]) -> str:
    """The names are text, and the values are HTML."""
    cells = (f"<tr><th>{_text(name)}</th><td>{html}</td></tr>" for name, html in rows.items())
    return f"<table>{''.join(cells)}</table>"


def _share(value: float) -> str:
    return f'<meter value="{value:.4f}"></meter>{value:.2%}'


def _rows(folder: PreparedFolder, report: dict[str, Any]) -> Iterator[str]:
    counts = {name: report[f"rows_{name}"] for name in ("read", "kept", "dropped")}
    for group in ("dropped", "changed"):
        counts |= {f"{group}: {why.replace('_', ' ')}": n for why, n in report[group].items()}
    yield _table({name: f"{count:,}" for name, count in counts.items()})
    if report["dropped"]:
        yield f"<details><summary>The first rows of {DROPPED_FILE}</summary>"
        with (folder.path / DROPPED_FILE).open(encoding="utf-8") as file:
            for entry in map(json.loads, islice(file, _DROPPED_SAMPLES)):
                yield _sample(_table({key: _text(str(each)[:500]) for key, each in entry.items()}))
        yield "</details>"


def _histogram(name: str, split: dict[str, Any]) -> str:
    counts = np.array(split["length_counts"])
    step = -(-len(counts) // _BARS)
    starts = np.arange(0, len(counts), step)
    sums = np.add.reduceat(counts, starts)
    bars = "".join(
        f'<div style="height:max({min(count, 1)}px,{count / sums.max():.1%})" '
        f'title="length {start}{f" to {start + step - 1}" * (step > 1)}: {count:,}"></div>'
        for start, count in zip(starts.tolist(), sums.tolist(), strict=True)
    )
    return (
        f"<h3>{name}: {split['records']:,} records, {split['tokens']:,} tokens, "
        f"{split['mean_length']:.1f} on average</h3><div class=bars>{bars}</div>"
        f"<div class=axis><span>0</span><span>the tallest bar is {sums.max():,} records</span>"
        f"<span>{split['max_length']:,} tokens</span></div>"
    )


def _coverage(name: str, vocabulary: dict[str, Any]) -> str:
    shares = {
        f"covered by the {int(rank):,} most frequent": share
        for rank, share in vocabulary["share_covered_by_top"].items()
    }
    shares["unknown tokens"] = vocabulary["unknown_share"]
    shares["unknown characters"] = vocabulary["unknown_character_share"]
    return (
        f"<h3>{name}: {vocabulary['size']:,} entries, of which the training split uses "
        f"{vocabulary['entries_used']:,}</h3>{_table({k: _share(v) for k, v in shares.items()})}"
    )


def _labels(report: dict[str, Any]) -> Iterable[str]:
    if (masking := report.get("masking")) is None:
        return (f"<p>{_text(note)}</p>" for note in report["notes"])
    shares = {
        "tokens that are targets": masking["target_share"],
        "targets shown as [MASK]": masking["mask_share"],
        "targets shown as a random token": masking["random_share"],
        "targets left unchanged": masking["unchanged_share"],
        "pairs that are IsNext": report.get("is_next_share"),
    }
    return [_table({name: _share(share) for name, share in shares.items() if share is not None})]


def _sample(html: str) -> str:
    return f"<div class=sample>{html}</div>"


def _samples(folder: PreparedFolder) -> Iterator[str]:
    split = folder.train
    indices = np.unique(np.linspace(0, len(split) - 1, _SAMPLES).astype(np.int64))
    masked, mask = "masked_lm_positions" in split.schema.names, folder.vocabulary.specials.mask
    if masked:
        yield (
            "<p>Above each target stands its label. Targets are <span class=masked>masked</span>, "
            "<span class=random>random</span> or <span class=same>unchanged</span>.</p>"
        )
    for index, record in zip(indices, spelled_records(folder, split, indices), strict=True):
        texts = for_reading(split, record)
        if masked:
            label = f": {texts['is_random_next']}" if folder.settings["next_sentence"] else ""
            yield _sample(f"<b>Record {index:,}{label}</b>{_instance(record, mask)}")
        else:
            yield _sample(_table({column: _text(text) for column, text in texts.items()}))


def _instance(record: dict[str, Any], mask: str | None) -> str:
    shown = [_text(token) for token in record["tokens"]]
    for at, label in zip(record["masked_lm_positions"], record["masked_lm_labels"], strict=True):
        kind = {label: "same", mask: "masked"}.get(record["tokens"][at], "random")
        shown[at] = f"<ruby class={kind}>{shown[at]}<rt>{_text(label)}</rt></ruby>"
    return f"<p class=tokens>{' '.join(shown)}</p>"
