"""Train translators through the command line, and score them on held-out text.

    python benchmarks/translation_quality.py DATA WORK RUN [RUN ...]

DATA holds multi30k/, iwslt15-en-vi/, tatoeba-spa/ and tatoeba-cmn/. WORK keeps the runs, so the
same command goes on after an interruption. Each run prints one JSON object.
"""

import argparse
import json
import resource
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from common import heedful, lines_of, written
from sacrebleu import BLEU
from sacremoses import MosesPunctNormalizer, MosesTokenizer

TATOEBA_TEST_PAIRS = 2_000  # about


class Run(NamedTuple):
    corpus: str
    train: str = ""
    experiment: str | None = None


RUNS = {
    "transformer_2.8": Run("multi30k", "model=transformer_tiny trainer.max_epochs=2.8"),
    "transformer_3.2": Run("multi30k", "model=transformer_tiny trainer.max_epochs=3.2"),
    "gru_4": Run("multi30k", "model=gru trainer.max_epochs=4"),
    "multi30k_transformer": Run("multi30k", experiment="multi30k_transformer"),
    "multi30k_consistency": Run("multi30k", experiment="multi30k_consistency"),
    "multi30k_gru": Run("multi30k", experiment="multi30k_gru"),
    "iwslt": Run("iwslt"),
    "iwslt_tiny_4": Run("iwslt", "model=transformer_tiny trainer.max_epochs=4"),
    "iwslt_tiny_10": Run("iwslt", "model=transformer_tiny trainer.max_epochs=10"),
    "tatoeba_spa": Run("spa", experiment="tatoeba_spa"),
    "tatoeba_cmn": Run("cmn", experiment="tatoeba_cmn"),
}


def multi30k(data: Path, work: Path) -> tuple[list[str], Path, Path]:
    """The settings that name the training files, and the test set's two sides."""
    folder, files = data / "multi30k", []
    for side, language in ("source", "en"), ("target", "de"):
        train = written(work / f"train.{language}", lines_of(folder / f"train.{language}.gz"))
        files += [f"{side}={train}", f"valid_{side}={folder}/val.{language}.gz"]
    return files, folder / "test_2016_flickr.en.gz", folder / "test_2016_flickr.de.gz"


def iwslt(data: Path) -> tuple[list[str], Path, Path]:
    folder = data / "iwslt15-en-vi"
    sides = ("source", "en"), ("target", "vi")
    files = [f"{side}={folder}/train.{language}.gz" for side, language in sides]
    files += [f"valid_{side}={folder}/tst2012.{language}.gz" for side, language in sides]
    return files, folder / "tst2013.en.gz", folder / "tst2013.vi.gz"


def tatoeba(data: Path, work: Path, language: str) -> tuple[list[str], Path, Path]:
    """A hash of the source picks the test pairs, so no source sentence is on both sides."""
    lines = lines_of(data / f"tatoeba-{language}" / f"{language}.txt.gz")
    source, target = (1, 0) if language == "spa" else (0, 1)
    train, test = [], []
    for line in lines:
        cells = line.split("\t")
        key = "".join(filter(str.isalnum, cells[source].casefold()))
        if zlib.crc32(key.encode()) % len(lines) < TATOEBA_TEST_PAIRS:
            test.append(cells)
        else:
            train.append(line)
    return (
        [f"input={written(work / 'train.tsv', train)}"],
        written(work / "test.source", [cells[source] for cells in test]),
        written(work / "test.target", [cells[target] for cells in test]),
    )


def as_the_papers_score(outputs: list[str], references: list[str]) -> float:
    """Lower-cased, normalised and tokenised by Moses, as Multi30k's own scripts do it."""
    normalizer, tokenizer = MosesPunctNormalizer("de"), MosesTokenizer("de")
    ours, theirs = (
        [tokenizer.tokenize(normalizer.normalize(text.lower()), return_str=True) for text in side]
        for side in (outputs, references)
    )
    return BLEU(tokenize="none", force=True).corpus_score(ours, [theirs]).score


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(name: str, data: Path, work: Path) -> dict[str, Any]:
    run, work = RUNS[name], work / name
    work.mkdir(parents=True, exist_ok=True)
    in_german = run.corpus == "multi30k"
    if in_german:
        files, source, target = multi30k(data, work)
    elif run.corpus == "iwslt":
        files, source, target = iwslt(data)
    else:
        files, source, target = tatoeba(data, work, run.corpus)
    recipe = [f"experiment={run.experiment}"] if run.experiment else []
    heedful("prepare", *(recipe or ["task=translation"]), *files, f"out={work}/data")
    before = processor_seconds()
    settings = f"data={work}/data", f"out={work}/run", *recipe, *run.train.split()
    valid = json.loads(heedful("train", *settings))
    result = {"run": name, "processor_seconds": round(processor_seconds() - before), "valid": valid}
    model = f"checkpoint={work}/run"
    # That text is tokenised already, and papers score it as it is.
    scoring = ["tokenize=none", "split=false", "protect=false"] if run.corpus == "iwslt" else []
    sides = f"source={source}", f"target={target}"
    result["test"] = json.loads(heedful("evaluate", model, *sides, *scoring))
    if in_german:
        outputs = heedful("translate", model, f"input={source}").split("\n")[:-1]
        result["moses_lowercased_bleu"] = as_the_papers_score(outputs, lines_of(target))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("runs", nargs="+", choices=RUNS)
    arguments = parser.parse_args()
    for name in arguments.runs:
        print(json.dumps(measure(name, arguments.data, arguments.work)), flush=True)


if __name__ == "__main__":
    main()
