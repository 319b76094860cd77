"""JoeyNMT's configuration for our models. It reads text that our vocabulary has split already."""

import re
from pathlib import Path
from typing import Any

import yaml
from timing import ON_GPU, Side

STEP = re.compile(r"Step: +\d+, Batch Loss")
LAYERS = {
    "transformer": {
        "type": "transformer",
        "num_layers": 4,
        "num_heads": 4,
        "hidden_size": 128,
        "ff_size": 256,
        "layer_norm": "pre",
        "dropout": 0.1,
        "embeddings": {"embedding_dim": 128, "scale": True},
    },
    "gru": {
        "type": "recurrent",
        "rnn_type": "gru",
        "hidden_size": 256,
        "hidden_dropout": 0.1,
        "embeddings": {"embedding_dim": 256, "dropout": 0.1},
    },
}


def training(
    environment: Path, work: Path, model: str, pair_tokens: float, **settings: Any
) -> Side:
    """Its batches are random samples, so each counts as its pairs times the mean `pair_tokens`."""
    words = {"level": "word", "voc_file": f"{work}/words.txt"}
    config = {
        "name": model,
        "model_dir": f"{work}/joey",
        "use_cuda": ON_GPU,
        "fp16": ON_GPU,
        "data": {
            "train": f"{work}/train",
            "dev": f"{work}/val",
            "src": words | {"lang": "en"},
            "trg": words | {"lang": "de"},
        },
        "testing": {"eval_metrics": ["bleu"]},
        "training": {
            "overwrite": True,
            "optimizer": "adamw",
            "learning_rate": 0.001,
            "scheduling": "exponential",
            "clip_grad_norm": 1.0,
            "label_smoothing": 0.1,
            "normalization": "tokens",
            "logging_freq": 1,
        }
        | settings,
        "model": {
            "tied_embeddings": True,
            "tied_softmax": True,
            "encoder": LAYERS[model],
            "decoder": LAYERS[model],
        },
    }
    (file := work / "joey.yaml").write_text(yaml.safe_dump(config))
    command = [environment / "bin/python", "-m", "joeynmt", "train", file, "--skip-test"]
    pairs = settings["batch_size"] * settings["batch_multiplier"]
    return Side(command, STEP, lambda _: pairs * pair_tokens)
