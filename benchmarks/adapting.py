"""Adapt a Multi30k model to a tenth as much text of another kind, with and without mixing.

    python benchmarks/adapting.py MODEL PREPARED MULTI30K MEMORY WORK none 0 0.5

MODEL was trained on the folder PREPARED, from the files in MULTI30K. MEMORY is any file of English
and German pairs that `prepare` reads, such as a TMX. Each number is Multi30k's share in one run,
and `none` scores MODEL as it is.
"""

import argparse
import json
import zlib
from pathlib import Path
from typing import Any

from common import heedful, lines_of, written

from heedful.preprocessing.readers.pairs import read_pairs

HELD_OUT = {"test": 500, "valid": 200}  # pairs of the memory


def split_memory(memory: str, words: int, work: Path) -> dict[str, int]:
    """Each source once, in the order of its hash. Training gets at most so many source words."""
    found = read_pairs(input=memory, source_column="en", target_column="de")
    pairs = {" ".join(pair.source.split()): " ".join(pair.target.split()) for pair in found}
    sources = iter(sorted(pairs, key=lambda source: zlib.crc32(source.encode())))
    parts = {name: [next(sources) for _ in range(size)] for name, size in HELD_OUT.items()}
    parts["train"] = [each for each in sources if (words := words - len(each.split())) >= 0]
    for name, chosen in parts.items():
        written(work / f"{name}.en", chosen)
        written(work / f"{name}.de", map(pairs.get, chosen))
    train = parts["train"]
    return {"pairs": len(train), "words": sum(len(each.split()) for each in train)}


def measure(given: argparse.Namespace, share: str) -> dict[str, Any]:
    work, model, result = given.work, given.model, {"share": share}
    if share != "none":
        model = work / f"share-{share}"
        mix = [f"mix.general={given.prepared}", f"share.general={share}"] if float(share) else []
        folders = f"data={work}/data", f"init={given.model}", f"out={model}"
        result["valid"] = json.loads(heedful("train", *folders, *mix, *given.train.split()))
    test_sets = {
        "memory": f"{work}/test.%s",
        "multi30k": f"{given.multi30k}/test_2016_flickr.%s.gz",
    }
    for name, files in () if given.no_test else test_sets.items():
        sides = f"source={files % 'en'}", f"target={files % 'de'}"
        scores = json.loads(heedful("evaluate", f"checkpoint={model}", *sides))
        result[name] = {key: scores[key] for key in ("bleu", "chrf", "bleu_interval")}
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for argument in "model", "prepared", "multi30k", "memory", "work":
        parser.add_argument(argument, type=Path)
    parser.add_argument("shares", nargs="+")
    parser.add_argument("--train", default="", help="further settings of `heedful train`")
    parser.add_argument("--no-test", action="store_true", help="while choosing a share")
    given = parser.parse_args()
    if not (given.work / "data").exists():
        given.work.mkdir(parents=True, exist_ok=True)
        tenth = sum(len(line.split()) for line in lines_of(given.multi30k / "train.en.gz")) // 10
        print(json.dumps(split_memory(str(given.memory), tenth, given.work)), flush=True)
        files = [
            f"{prefix}{side}={given.work}/{split}.{language}"
            for prefix, split in (("", "train"), ("valid_", "valid"))
            for side, language in (("source", "en"), ("target", "de"))
        ]
        folders = f"vocabulary={given.prepared}", f"out={given.work}/data"
        heedful("prepare", "task=translation", *files, *folders)
    for share in given.shares:
        print(json.dumps(measure(given, share)), flush=True)


if __name__ == "__main__":
    main()
