"""Short runs on Multi30k beside Eole's, each with its time and its validation BLEU."""

import json
import math
import resource
import shutil
import time
from argparse import Namespace
from typing import Any

import eole_peer
from sacrebleu import corpus_bleu
from timing import ON_GPU, heedful, run
from translation import AT_ONCE, Corpus, output_of, searcher


def seconds_for(command: list[Any]) -> int:
    def clock() -> float:
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter() if ON_GPU else used.ru_utime + used.ru_stime

    began = clock()
    run(command)
    return round(clock() - began)


def ours(options: Namespace, corpus: Corpus, epochs: float) -> dict[str, Any]:
    """With the defaults. The time includes the scoring, which Eole's does not."""
    out = corpus.work / "run"
    settings = f"trainer.max_epochs={epochs}", "trainer.devices=1", "overwrite=true", *options.set
    seconds = seconds_for(heedful("train", f"data={corpus.prepared}", f"out={out}", *settings))
    bleu = json.loads((out / "metrics.json").read_text())["bleu"]
    return {"epochs": epochs, "seconds": seconds, "bleu": round(bleu, 1)}


def eole(options: Namespace, corpus: Corpus, trial: str) -> dict[str, Any]:
    """With no dropout, a warm-up over a share of the steps, and a cosine decay.

    The first weights are normal with the trial's `std`, or Xavier's where that is 0.
    """
    epochs, pairs, lr, warmup, std = map(float, trial.split(","))
    steps, work = math.ceil(epochs * len(corpus.data.train) / pairs), corpus.work
    shutil.rmtree(work / "short", ignore_errors=True)  # the last trial's model
    at_once = min(int(pairs), AT_ONCE["eole"])
    training = eole_peer.training(
        options.eole,
        work,
        "transformer",
        "short",
        train_steps=steps,
        batch_size=at_once,
        accum_count=[int(pairs) // at_once],
        learning_rate=lr,
        decay_method="cosine",
        warmup_steps=math.ceil(warmup * steps),
        dropout=[0.0],
        **({"param_init_method": "normal", "param_init": std} if std else {}),
    )
    seconds, python = seconds_for(training.command), options.eole / "bin/python"
    run(searcher(python, "eole", work / "short", work / "val.en", AT_ONCE["eole_search"]).command)
    outputs = list(map(corpus.from_numbered, output_of(work, "eole")))
    bleu = corpus_bleu(outputs, [corpus.lines("val.de")]).score
    return {"trial": trial, "seconds": seconds, "bleu": round(bleu, 1)}


def compare(options: Namespace) -> dict[str, Any]:
    """Both have the vocabulary that `prepare` chooses by default."""
    (work := options.work / "to_30_bleu").mkdir(exist_ok=True)
    corpus = Corpus(options.data, work, options.small, "task=translation")
    return {
        "heedful": [ours(options, corpus, epochs) for epochs in options.epochs],
        "eole": [eole(options, corpus, trial) for trial in options.trials if options.eole],
    }
