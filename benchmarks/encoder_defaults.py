"""What a user gets from an encoder with no settings but files and columns.

    python benchmarks/encoder_defaults.py DATA tickets_240 tickets_1200 rare own_split --seeds 3

DATA is as for bert_finetuning.py, whose sets are rows here too, and also holds wikipedia-en/.
Tickets are synthetic: sentences of Wikipedia, and at a random place one that decides the class.
`rare` is SST-2 thinned to 9:1, and `own_split` is SST-2 as `prepare` splits it. Each run prints a
JSON object, whose seconds are the processor's, from raw files to a trained model.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from random import Random
from statistics import fmean

import datasets
from bert_finetuning import DATA_SETS, DataSet
from common import lines_of, written

import heedful

TICKETS = 500, 200  # to train on and to test
RARE_ROWS = 2_000
WORDS_IN_A_TOKEN = 0.72
DECIDING = {
    "complaint": [
        "I demand a refund.",
        "This is unacceptable and I want my money back.",
        "The item arrived broken and nobody answers.",
        "I am very unhappy with your service.",
        "Please cancel my order, it was a terrible experience.",
    ],
    "praise": [
        "All is fine.",
        "Thank you for the quick delivery.",
        "I am very happy with the product.",
        "Great service, I will order again.",
        "Everything arrived as described.",
    ],
}


def tables(work: Path, train: list[str], test: list[str]) -> DataSet:
    files = (
        written(work / name, ["sentence\tlabel", *rows])
        for name, rows in (("train.tsv", train), ("test.tsv", test))
    )
    return DataSet("classification", *map(str, files), DATA_SETS["sst2"].columns)


def tickets(data: Path, work: Path, random: Random, tokens: int) -> DataSet:
    """One in eight is a complaint. No two share a sentence of Wikipedia."""
    lines = (line for file in sorted(data.glob("wikipedia-en/*")) for line in lines_of(file))
    paragraphs = (" ".join(line.split()) for line in lines if line.endswith("."))
    sentences = [f"{each}." for text in paragraphs for each in text[:-1].split(". ")]
    rows = []
    for number in range(sum(TICKETS)):
        label, text = "praise" if number % 8 else "complaint", []
        while len(" ".join(text).split()) < WORDS_IN_A_TOKEN * tokens - 20:
            text.append(sentences.pop())
        text.insert(random.randint(0, len(text)), random.choice(DECIDING[label]))
        rows.append(f"{' '.join(text)}\t{label}")
    return tables(work, rows[: TICKETS[0]], rows[TICKETS[0] :])


def rare(data: Path, work: Path, random: Random) -> DataSet:
    def thinned(file: str, most: int) -> list[str]:
        rows = [line.split("\t") for line in lines_of(data / file)[1:]]
        random.shuffle(rows)
        common = [f"{text}\tpraise" for text, label in rows if label == "1"][:most]
        few = [f"{text}\tcomplaint" for text, label in rows if label == "0"]
        return common + few[: max(1, len(common) // 9)]

    sst2 = DATA_SETS["sst2"]
    return tables(work, thinned(sst2.train, RARE_ROWS * 9 // 10), thinned(sst2.test, RARE_ROWS))


def contained(source: Path, prepared: Path) -> dict[str, int]:
    """Validation texts of five words or more, and those that stand inside a training row."""
    held = {text.strip() for (text,) in datasets.load_from_disk(prepared)["valid"]["texts"]}
    texts = (line.split("\t")[0].strip() for line in lines_of(source)[1:])
    training = "\n".join(f" {text} " for text in texts if text not in held)
    long = [text for text in held if len(text.split()) >= 5]
    return {"long": len(long), "contained": sum(f" {text} " in training for text in long)}


def run(row: str, options: argparse.Namespace, seed: int, work: Path) -> dict[str, float]:
    if row.startswith("tickets"):
        files = tickets(options.data, work, Random(seed), int(row.partition("_")[2]))
    else:
        named = DATA_SETS.get(row, DATA_SETS["sst2"])
        files = rare(options.data, work, Random(seed)) if row == "rare" else named
    train, test = options.data / files.train, options.data / files.test
    data, out, began = work / "data", work / "run", time.process_time()
    heedful.prepare(
        task=files.task, input=train, vocabulary=options.model, out=data, **files.columns
    )
    valid = heedful.train(*options.set, data=data, out=out, seed=seed)
    figures = {"seconds": time.process_time() - began}
    figures |= heedful.evaluate(checkpoint=out, input=test)
    if row == "rare":
        rows = [line.split("\t") for line in lines_of(test)[1:]]
        found = heedful.Predictor.load(out).predict([text for text, _ in rows])
        figures["mean_probability"] = 100 * fmean(x["probabilities"]["complaint"] for x in found)
        figures["rate"] = 100 * fmean(label == "complaint" for _, label in rows)
    if row == "own_split":
        figures |= {"valid_accuracy": valid["accuracy"]} | contained(train, data)
    return {key: round(value, 2) for key, value in figures.items() if type(value) in (int, float)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=lambda path: Path(path).absolute())
    parser.add_argument("rows", nargs="+")
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--set", nargs="+", default=[], help="further settings of heedful train")
    options = parser.parse_args()
    for row in options.rows:
        if row not in (*DATA_SETS, "rare", "own_split") and not row.startswith("tickets_"):
            parser.error(f"{row} is no row")
    for row in options.rows:
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as work:
                figures = run(row, options, seed, Path(work))
            print(json.dumps({"row": row, "seed": seed} | figures), flush=True)


if __name__ == "__main__":
    main()
