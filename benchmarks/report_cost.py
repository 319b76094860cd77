"""What `evaluate report=` adds to the time of `evaluate`, and how large the page is.

    python benchmarks/report_cost.py --records 100000 checkpoint=RUN input=test.tsv

The settings are those of `evaluate`. The lines of each file are repeated up to so many records, and
a first line stays first if `--header` is given. Times are CPU seconds, without the imports.
"""

import argparse
import json
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

from xopen import xopen

import heedful
from heedful.pipeline.commands import evaluate

FILES = ("input", "source", "target", "hypotheses", "baseline")


def repeated(file: str, out: Path, records: int, header: bool, separator: str) -> Path:
    with xopen(file, "rt", encoding="utf-8", newline="\n") as text:
        rows = text.read().removesuffix(separator).split(separator)
    first, rows = rows[:header], rows[header:]
    out.write_text(separator.join([*first, *islice(cycle(rows), records), ""]), encoding="utf-8")
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--header", action="store_true")
    parser.add_argument("--conll", action="store_true", help="a blank line ends a record")
    parser.add_argument("settings", nargs="+")
    options = parser.parse_args()
    settings: dict[str, Any] = dict(each.split("=", 1) for each in options.settings)
    shape = options.records, options.header, "\n\n" if options.conll else "\n"
    scoring, scored = evaluate.with_uncertainty, []  # the last that is done without report=

    def timed(*arguments: Any) -> Any:
        evaluation = scoring(*arguments)
        scored.append(time.process_time())
        return evaluation

    # One run gives both times, so the machine's noise cancels.
    with patch.object(evaluate, "with_uncertainty", timed), tempfile.TemporaryDirectory() as work:
        for key in settings.keys() & FILES:
            if Path(settings[key]).is_file():
                suffix = Path(settings[key].removesuffix(".gz")).suffix
                settings[key] = repeated(settings[key], Path(work, key + suffix), *shape)
        page, start = Path(work, "report.html"), time.process_time()
        heedful.evaluate(**settings, report=page)
        scores, drawing = scored[0] - start, time.process_time() - scored[0]
        figures = {"scoring_seconds": scores, "page_seconds": drawing}
        figures |= {"added_percent": 100 * drawing / scores, "page_mb": page.stat().st_size / 1e6}
    print(json.dumps({key: round(value, 2) for key, value in figures.items()}))


if __name__ == "__main__":
    main()
