"""Train a translator on a few thousand pairs with no settings, and score held-out pairs.

    python benchmarks/small_corpora.py DATA WORK de|spa|cmn PAIRS

DATA holds multi30k/, tatoeba-spa/ and tatoeba-cmn/. To compare with an earlier release, run it
again where that one is installed, with another WORK. Compare the test scores: a release that keeps
the training pairs that overlap with validation has too high a validation score.
"""

import argparse
import json
import zlib
from pathlib import Path

from common import heedful, lines_of, written
from translation_quality import processor_seconds

VALID_PAIRS, HELD_OUT = 500, 1_500
Pairs = list[tuple[str, str]]


def corpus(data: Path, language: str) -> tuple[Pairs, Pairs]:
    """English to German, Spanish to English, or English to Chinese: to train on, and to score."""
    if language == "de":
        train, valid = (
            list(
                zip(
                    *(lines_of(data / f"multi30k/{split}.{x}.gz") for x in ("en", "de")),
                    strict=True,
                )
            )
            for split in ("train", "val")
        )
        return train, valid
    rows = [line.split("\t") for line in lines_of(data / f"tatoeba-{language}/{language}.txt.gz")]
    by_english = {row[0].casefold(): row[:2] for row in rows}
    pairs = [(b, a) if language == "spa" else (a, b) for a, b in by_english.values()]
    pairs.sort(key=lambda pair: zlib.crc32(pair[0].encode()))
    return pairs[HELD_OUT:], pairs[:HELD_OUT]


def sides(pairs: Pairs, folder: Path, split: str = "") -> list[str]:
    """Writes the two files, and gives the settings that name them."""
    folder.mkdir(parents=True, exist_ok=True)
    return [
        f"{split}{side}={written(folder / (split + side), [pair[column] for pair in pairs])}"
        for column, side in enumerate(("source", "target"))
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("language", choices=["de", "spa", "cmn"])
    parser.add_argument("pairs", type=int)
    parser.add_argument("--train", default="", help="further settings of `heedful train`")
    given = parser.parse_args()
    work = given.work / f"{given.language}{given.pairs}"
    train, valid = corpus(given.data, given.language)
    files = sides(train[: given.pairs], work) + sides(valid[:VALID_PAIRS], work, "valid_")
    heedful("prepare", "task=translation", *files, f"out={work}/data")
    before, folders = processor_seconds(), (f"data={work}/data", f"out={work}/run")
    scores = json.loads(heedful("train", *folders, *given.train.split()))
    scores["processor_seconds"] = round(processor_seconds() - before)
    test = sides(valid[VALID_PAIRS:], work / "test")
    scores["test"] = json.loads(heedful("evaluate", f"checkpoint={work}/run", *test))
    print(json.dumps(scores))


if __name__ == "__main__":
    main()
