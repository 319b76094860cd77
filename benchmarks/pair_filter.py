"""What the filter of `prepare task=translation` finds, what it loses, and what it costs.

python benchmarks/pair_filter.py noisy train.en train.de [--foreign F] --out DIR [KEY=VALUE ...]
python benchmarks/pair_filter.py judged train.en train.de --judged pairs.tsv --out DIR
python benchmarks/pair_filter.py clean --out DIR input=spa.txt

`noisy` gives a fifth of the targets to other sources of like length, or with --foreign replaces a
twentieth by lines in another language. It leaves the result in DIR/filtered, and the untouched
pairs alone in DIR/sound. `judged` adds ParaCrawl's human evaluations to a corpus.
"""

import argparse
import json
import os
from collections import Counter
from pathlib import Path
from random import Random

from common import heedful, lines_of, written

REASONS = ("misaligned", "wrong_language")


def prepared(out: Path, *settings: str) -> float:
    """The processor seconds."""

    def used() -> float:
        return sum(os.times()[:4])

    before = used()
    heedful("prepare", "task=translation", f"out={out}", "overwrite=true", "workers=1", *settings)
    return used() - before


def filtered(pairs: list[tuple[str, str]], out: Path, *settings: str) -> tuple[set[int], set[int]]:
    """The numbers of the pairs that the filter drops, and of those that anything else does."""
    sides = zip(("source", "target"), zip(*pairs, strict=True), strict=True)
    files = [f"{side}={written(out.with_suffix(f'.{side}'), lines)}" for side, lines in sides]
    prepared(out, *files, *settings)
    rows = list(map(json.loads, lines_of(out / "dropped.jsonl")))
    found = {row["line"] - 1 for row in rows if row["reason"] in REASONS}
    return found, {row["line"] - 1 for row in rows} - found


def noisy(pairs: list[tuple[str, str]], foreign: Path | None, out: Path, *settings: str) -> None:
    random, changed = Random(0), list(pairs)
    chosen = random.sample(range(len(pairs)), len(pairs) // (20 if foreign else 5))
    chosen.sort(key=lambda at: len(pairs[at][1]))
    targets = [pairs[at][1] for at in chosen[1:] + chosen[:1]]
    if foreign:
        targets = sorted(random.sample(lines_of(foreign), len(chosen)), key=len)
    for at, target in zip(chosen, targets, strict=True):
        changed[at] = pairs[at][0], target
    found, otherwise = filtered(changed, out / "filtered", *settings)
    wrong = {at for at in chosen if changed[at] != pairs[at]}
    sound = set(range(len(pairs))) - wrong
    filtered([pairs[at] for at in sorted(sound)], out / "sound", "filter=false", *settings)
    print(f"Found {len(found & wrong) / len(wrong):.2%} of {len(wrong):,} wrong pairs")
    print(f"Gone for any reason: {len((found | otherwise) & wrong) / len(wrong):.2%}")
    print(f"Lost {len(found & sound) / len(sound):.2%} of {len(sound):,} sound pairs")


def judged(pairs: list[tuple[str, str]], file: Path, out: Path, *settings: str) -> None:
    rows = [line.split("\t") for line in lines_of(file)]
    found, _ = filtered([(row[2], row[3]) for row in rows] + pairs, out / "filtered", *settings)
    dropped = Counter(rows[at][5] for at in found if at < len(rows))
    for verdict, count in Counter(row[5] for row in rows).most_common():
        print(f"{verdict}: {dropped[verdict]:,} of {count:,} dropped")
    print(f"The corpus: {len(found) - dropped.total():,} of {len(pairs):,} dropped")


def clean(out: Path, *settings: str) -> None:
    seconds = prepared(out / "filtered", *settings)
    without = prepared(out / "whole", "filter=false", *settings)
    report = json.loads((out / "filtered" / "report.json").read_bytes())
    lost = sum(report["dropped"].get(reason, 0) for reason in REASONS)
    print(f"Lost {lost:,} of {report['rows_read']:,} pairs; all that went: {report['dropped']}")
    print(f"Processor time: {seconds:.1f} s, {seconds / without:.2f} times that of filter=false")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("trial", choices=["noisy", "judged", "clean"])
    parser.add_argument("rest", nargs="*", help="the source and target files, and settings")
    parser.add_argument("--foreign", type=Path)
    parser.add_argument("--judged", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_intermixed_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    if arguments.trial == "clean":
        clean(arguments.out, *arguments.rest)
        return
    source, target, *settings = arguments.rest
    pairs = list(zip(lines_of(Path(source)), lines_of(Path(target)), strict=True))
    if arguments.trial == "noisy":
        noisy(pairs, arguments.foreign, arguments.out, *settings)
    else:
        judged(pairs, arguments.judged, arguments.out, *settings)


if __name__ == "__main__":
    main()
