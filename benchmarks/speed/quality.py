"""A short training of each model with its defaults, and the score that it reaches."""

import json
import time
from argparse import Namespace
from typing import Any

from timing import heedful, prepare, run
from translation import corpus_of

EPOCHS = {"transformer_tiny": 4, "gru": 4, "bert_tiny": 6}
SMALL_STEPS = 10
SHOWN = ("bleu", "mask_loss", "nsp_accuracy", "steps", "train_seconds", "tokens_per_second")


def train(options: Namespace, model: str) -> dict[str, Any]:
    """Translators are scored on Multi30k's test2016, and BERT on its validation split."""
    work, out = options.work, options.work / model
    if model.startswith("bert"):
        data, text = work / "wikipedia", options.data / "wikipedia-en"
        prepare(data, "task=pretraining", f"input={text}", "vocab_size=8000")
    else:
        data = (corpus := corpus_of(options.data, work, options.small)).prepared
    length = f"max_steps={SMALL_STEPS}" if options.small else f"max_epochs={EPOCHS[model]}"
    settings = f"model={model}", f"trainer.{length}", "trainer.devices=1", "overwrite=true"
    began = time.perf_counter()
    run(heedful("train", f"data={data}", f"out={out}", *settings))
    figures = {"command_seconds": time.perf_counter() - began}
    metrics = json.loads((out / "metrics.json").read_text())
    figures |= {key: metrics[key] for key in SHOWN if key in metrics}
    if "bleu" in metrics:
        sides = f"source={corpus.work}/test.en", f"target={corpus.work}/test.de"
        scores = run(heedful("evaluate", f"checkpoint={out}", *sides))
        figures["test_bleu"] = json.loads(scores.splitlines()[-1])["bleu"]
    return {key: round(value, 2) for key, value in figures.items()}
