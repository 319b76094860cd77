"""Small synthetic corpora and trained models, shared by the tests of the pipeline."""

import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pytest

os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side, and so do their ranks
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])

from pipeline.commands.main import main
from pipeline.demo.grammar import pairs

SMALL = {
    "transformer": "model=transformer_tiny model.width=32 model.feed_forward=48 "
    "model.encoder_layers=1 model.decoder_layers=2",
    "gru": "model=gru model.width=24 model.state_width=32",
    "bert": "model=bert_tiny model.width=32 model.feed_forward=48",
}


class Result(NamedTuple):
    status: int
    out: str
    err: str


class Heedful:
    """The command line, in this process."""

    program = (sys.executable, "-m", "heedful")

    @staticmethod
    def small(model):
        """Settings for a small network, on one CPU process."""
        return [*SMALL[model].split(), "trainer.accelerator=cpu", "trainer.precision=32-true"]

    def attempt(self, *arguments):
        with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
            status = main([str(argument) for argument in arguments])
        return Result(status, out.getvalue(), err.getvalue())

    def __call__(self, *arguments):
        """Standard output of a command that must succeed."""
        result = self.attempt(*arguments)
        assert result.status == 0, result.err
        return result.out

    def refuses(self, *arguments):
        """The message of a command that must fail as a user's mistake."""
        result = self.attempt(*arguments)
        assert (result.status, result.out) == (2, ""), result.err
        return result.err


@pytest.fixture(scope="session")
def heedful():
    return Heedful()


@pytest.fixture(scope="session")
def texts(tmp_path_factory):
    """{train,valid,test}.{en,de}, and documents.txt."""
    folder, made = tmp_path_factory.mktemp("texts"), pairs(seed=1)
    for split, size in {"train": 400, "valid": 7, "test": 20}.items():
        sides = zip(*islice(made, size), strict=True)
        for language, lines in zip(("en", "de"), sides, strict=True):
            (folder / f"{split}.{language}").write_text("\n".join(lines) + "\n", encoding="utf-8")
    documents = ("\n".join(english for english, _ in islice(made, 8)) for _ in range(30))
    (folder / "documents.txt").write_text("\n\n".join(documents) + "\n", encoding="utf-8")
    return folder


@pytest.fixture(scope="session")
def pair_data(heedful, texts, tmp_path_factory):
    out = tmp_path_factory.mktemp("data") / "pairs"
    train = f"source={texts}/train.en", f"target={texts}/train.de"
    valid = f"valid_source={texts}/valid.en", f"valid_target={texts}/valid.de"
    heedful("prepare", "task=translation", *train, *valid, "max_length=96", f"out={out}")
    return out


@pytest.fixture(scope="session")
def instance_data(heedful, texts, tmp_path_factory):
    out = tmp_path_factory.mktemp("data") / "instances"
    settings = f"input={texts}/documents.txt", "max_length=32", "vocab_size=120"
    heedful("prepare", "task=pretraining", *settings, f"out={out}")
    return out


@pytest.fixture(scope="session")
def trained(heedful, pair_data, instance_data, tmp_path_factory):
    """The run folder of a briefly trained "transformer", "gru" or "bert". Do not change it."""
    runs = tmp_path_factory.mktemp("runs")

    def run_of(model):
        if not (runs / model).exists():
            data = instance_data if model == "bert" else pair_data
            settings = "trainer.max_steps=60", "batch_tokens=200", "optimizer.lr=0.02"
            heedful(
                "train", f"data={data}", f"out={runs / model}", *heedful.small(model), *settings
            )
        return runs / model

    return run_of
