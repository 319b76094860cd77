"""Adapt a Multi30k model to 300 pairs of a web crawl with the defaults, and see what it forgets.

    python benchmarks/adapting.py DATA WORK RUN

DATA holds multi30k/ and paracrawl-judged/. RUN was trained on Multi30k, and its prepared folder is
still there. It is scored as it is, adapted from the run, and adapted from its bare model folder.
"""

import argparse
import json
import zlib
from pathlib import Path

from common import heedful, lines_of, written

PARTS = {"": slice(300), "valid_": slice(300, 360)}
SOUND, MOST_WORDS = ("V", "F"), 30  # the verdicts "valid" and "free translation"


def memory_files(data: Path, work: Path) -> list[str]:
    """The settings of `prepare` for sound pairs, in the order of their sources' hashes."""
    rows = [line.split("\t") for line in lines_of(data / "paracrawl-judged/v6.sorted.en-de.gz")]
    sound = {row[2]: row[3] for row in rows if row[5] in SOUND}
    pairs = [pair for pair in sound.items() if len(pair[0].split()) <= MOST_WORDS]
    pairs.sort(key=lambda pair: zlib.crc32(pair[0].encode()))
    return [
        f"{split}{side}={written(work / (split + side), [pair[column] for pair in pairs[part]])}"
        for split, part in PARTS.items()
        for column, side in enumerate(("source", "target"))
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for argument in "data", "work", "run":
        parser.add_argument(argument, type=Path)
    parser.add_argument("--train", default="", help="further settings of `heedful train`")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    folders = f"vocabulary={given.run}", f"out={given.work}/data"
    heedful("prepare", "task=translation", *memory_files(given.data, given.work), *folders)
    test = given.data / "multi30k/test_2016_flickr"
    for name, init in {"before": None, "run": given.run, "bare": given.run / "model"}.items():
        model, figures = given.run if init is None else given.work / name, {"model": name}
        if init is not None:
            folders = f"data={given.work}/data", f"init={init}", f"out={model}"
            scores = json.loads(heedful("train", *folders, *given.train.split()))
            figures |= {
                f"new_{key}": [scores["init"][key], scores[key]] for key in ("loss", "chrf")
            }
            figures |= {"steps": scores["steps"], "best_step": scores["best_step"]}
        sides = f"source={test}.en.gz", f"target={test}.de.gz"
        scores = json.loads(heedful("evaluate", f"checkpoint={model}", *sides))
        print(json.dumps(figures | {"old_bleu": scores["bleu"]}), flush=True)


if __name__ == "__main__":
    main()
