"""Fine-tuning with our defaults, beside transformers' Trainer.

    python benchmarks/bert_finetuning.py DATA sst2 mrpc stsb squad wnut17 --seeds 3

DATA holds sst2/, mrpc/, stsb/, squad-v1.1/, wnut17/ and goemotions/, with the file names below. The
last has no peer, and chooses its threshold on a part of the training file. Otherwise both sides
train on the whole training file, keep their last model and are scored once on the held-out file, so
neither chooses a model by it. Both train in the same precision, with the same malloc settings. Time
is the CPU time of this process from raw files to a trained model, or with a GPU the time on the
wall clock. Prints a JSON object for each run. The peer needs transformers and accelerate.

The peer has the batch and the epochs of transformers' examples, or with --same-settings ours.
--shrink times a family on a small model: that of --model at BERT-Mini's size, with random weights.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

import torch

import heedful.pipeline.training.run  # now, so that the import is not timed
from heedful.pipeline.commands.hydra.presets import task_class
from heedful.pipeline.commands.main import main as heedful
from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.ops.hardware import default_device, has_fast_bf16, tune_process
from heedful.preprocessing.storage.prepared import PreparedFolder


class DataSet(NamedTuple):
    task: str
    train: str
    test: str
    columns: dict[str, str]


DATA_SETS = {
    "sst2": DataSet(
        "classification",
        "sst2/train.tsv.gz",
        "sst2/dev.tsv",
        {"text": "sentence", "label": "label"},
    ),
    "mrpc": DataSet(
        "classification",
        "mrpc/train.tsv",
        "mrpc/dev.tsv",
        {"text": "#1 String", "text_pair": "#2 String", "label": "Quality"},
    ),
    "stsb": DataSet(
        "classification",
        "stsb/train.tsv",
        "stsb/dev.tsv",
        {"text": "sentence1", "text_pair": "sentence2", "label": "score"},
    ),
    "squad": DataSet(
        "squad", "squad-v1.1/train-subset-v1.1.json.gz", "squad-v1.1/dev-v1.1.json.gz", {}
    ),
    "wnut17": DataSet("tagging", "wnut17/wnut17train.conll", "wnut17/emerging.test.annotated", {}),
    "goemotions": DataSet(
        "classification",
        "goemotions/train.tsv.gz",
        "goemotions/dev.tsv.gz",
        {"text": "0", "label": "1", "header": "false", "labels": "multiple"},
    ),
}

clock: Callable[[], float] = time.perf_counter if torch.cuda.is_available() else time.process_time


def command(*arguments: object) -> str:
    with redirect_stdout(StringIO()) as output:
        if status := heedful([str(argument) for argument in arguments]):
            raise SystemExit(status)
    return output.getvalue()


def prepare(options: argparse.Namespace, data: DataSet, work: Path) -> None:
    settings = [f"{key}={column}" for key, column in data.columns.items()]
    if "labels" not in data.columns:  # a threshold needs validation data
        settings.append("valid_size=0")
    files = f"input={options.data / data.train}", f"out={work / 'data'}"
    command("prepare", f"task={data.task}", f"vocabulary={options.model}", *files, *settings)


def ours(
    options: argparse.Namespace, data: DataSet, seed: int, work: Path, *start: str
) -> dict[str, Any]:
    began = clock()
    prepare(options, data, work)
    length = [f"trainer.max_epochs={options.epochs}"] if options.epochs else []
    run = f"data={work / 'data'}", f"out={work / 'run'}", f"seed={seed}", "trainer.devices=1"
    command("train", *run, *(start or [f"init={options.model}"]), *length, *options.set)
    seconds = clock() - began
    scores = command("evaluate", f"checkpoint={work / 'run'}", f"input={options.data / data.test}")
    return {**json.loads(scores), "seconds": seconds}


def untrained(options: argparse.Namespace, data: DataSet, seed: int, work: Path) -> dict[str, Any]:
    return ours(options, data, seed, work, f"model={options.preset}")


def our_recipe(options: argparse.Namespace, data: DataSet, work: Path) -> tuple[float, int, float]:
    """Our default learning rate, records in a step and epochs."""
    prepare(options, data, work)
    prepared, start = PreparedFolder.open(work / "data"), load_model(options.model).architecture
    chosen = task_class("task", prepared.task).suggest(prepared, start, True, None)
    return chosen.lr, round(chosen.batch_tokens / prepared.train.lengths.mean()), chosen.epochs


def peer(options: argparse.Namespace, data: DataSet, seed: int, work: Path) -> dict[str, Any]:
    from bert_peer import PEERS

    # The rates of its examples were made for BERT-base, and starve a small model.
    lr, records, epochs = our_recipe(options, data, work)
    if not options.same_settings:
        records, epochs = PEERS[data.task].recipe
    bf16 = has_fast_bf16(default_device()) and not options.peer_fp32
    began = clock()
    trained = PEERS[data.task](options.model, options.data / data.train, data.columns)
    trained.train(work, seed, options.peer_lr or lr, records, options.epochs or epochs, bf16)
    seconds = clock() - began
    return {**trained.score(options.data / data.test), "seconds": seconds}


def shrink(name: str, folder: str) -> None:
    from transformers import AutoConfig, AutoModel, AutoTokenizer

    config = AutoConfig.from_pretrained(name)
    config.update({"num_hidden_layers": 4, "hidden_size": 256, "num_attention_heads": 4})
    if config.model_type == "modernbert":
        config.update({"intermediate_size": 384, "layer_types": config.layer_types[:4]})
    else:
        config.update(
            {"hidden_dim" if config.model_type == "distilbert" else "intermediate_size": 1_024}
        )
    AutoModel.from_config(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(name).save_pretrained(folder)


SIDES = {"heedful": ours, "transformers": peer, "untrained": untrained}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="+", choices=DATA_SETS)
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=0, help="to go on with a series")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=["heedful", "transformers"])
    parser.add_argument("--preset", default="bert_tiny", help="the network of the side untrained")
    parser.add_argument("--peer-lr", type=float, help="in place of our default learning rate")
    parser.add_argument("--peer-fp32", action="store_true", help="even where we train in bf16")
    parser.add_argument("--set", nargs="+", default=[], help="further settings of heedful train")
    parser.add_argument("--same-settings", action="store_true", help="our batch and epochs")
    parser.add_argument("--epochs", type=float, help="of both sides")
    parser.add_argument("--shrink", action="store_true")
    options = parser.parse_args()
    tune_process()
    with tempfile.TemporaryDirectory() as small:
        if options.shrink:
            shrink(options.model, small)
            options.model = small
        compare(options)


def compare(options: argparse.Namespace) -> None:
    for name in options.sets:
        for seed in range(options.first_seed, options.seeds):
            for side in options.sides:
                with tempfile.TemporaryDirectory() as work:
                    figures = SIDES[side](options, DATA_SETS[name], seed, Path(work))
                rounded = {
                    key: round(value, 2)
                    for key, value in figures.items()
                    if isinstance(value, float)
                }
                print(json.dumps({"set": name, "side": side, "seed": seed} | rounded), flush=True)


if __name__ == "__main__":
    main()
