"""A short training of each model from raw text, with its defaults, and its score."""

import json
import shutil
import time
from argparse import Namespace
from typing import Any

from timing import heedful, run
from translation import corpus_of

EPOCHS = {"transformer_tiny": 3.2, "gru": 4, "bert_tiny": 6}
SMALL_STEPS = 10
SHOWN = ("bleu", "mask_loss", "nsp_accuracy", "steps", "train_seconds", "tokens_per_second")


def last_object(*arguments: str) -> dict[str, Any]:
    return json.loads(run(heedful(*arguments)).splitlines()[-1])


def trained(options: Namespace, name: str, reading: list[str], model: str, epochs: float) -> dict:
    """The seconds are the clock's, from the start of `prepare` to the end of `train`."""
    data, out = options.work / f"{name}_data", options.work / name
    length = f"max_steps={SMALL_STEPS}" if options.small else f"max_epochs={epochs}"
    settings = f"model={model}", f"trainer.{length}", "trainer.devices=1", *options.set
    shutil.rmtree(data, ignore_errors=True)
    began = time.perf_counter()
    run(heedful("prepare", *reading, f"out={data}"))
    run(heedful("train", f"data={data}", f"out={out}", "overwrite=true", *settings))
    figures = {"seconds_from_raw_text": time.perf_counter() - began}
    metrics = json.loads((out / "metrics.json").read_text())
    return figures | {key: metrics[key] for key in SHOWN if key in metrics}


def train(options: Namespace, model: str) -> dict[str, Any]:
    """Translators are scored on Multi30k's test2016, and BERT on its validation split."""
    if model.startswith("bert"):
        reading = ["task=pretraining", f"input={options.data / 'wikipedia-en'}", "vocab_size=8000"]
    else:
        reading = ["task=translation", *corpus_of(options.data, options.work, options.small).files]
    figures = trained(options, model, reading, model, EPOCHS[model])
    if "bleu" in figures:
        sides = f"source={options.work}/test.en", f"target={options.work}/test.de"
        scores = last_object("evaluate", f"checkpoint={options.work / model}", *sides)
        figures["test_bleu"] = scores["bleu"]
    return {key: round(value, 2) for key, value in figures.items()}


def half_precision(options: Namespace) -> dict[str, Any]:
    """Validation scores in fp32 and bf16, of train_transformer_tiny's model and of a classifier."""
    files = (next(options.data.glob(f"sst2/{split}.tsv*")) for split in ("train", "dev"))
    reading = [f"{key}={file}" for key, file in zip(("input", "valid_input"), files, strict=True)]
    reading += ["task=classification", "text=sentence", "label=label"]
    trained(options, "sst2", reading, "bert_tiny", epochs=0.5)
    figures = {}
    for name, score in {"transformer_tiny": "bleu", "sst2": "f1"}.items():
        folders = f"checkpoint={options.work / name}", f"data={options.work / name}_data"
        figures[score] = {
            precision: round(last_object("evaluate", *folders, f"precision={precision}")[score], 2)
            for precision in ("32-true", "bf16-mixed")
        }
    return figures
