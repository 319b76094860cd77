"""Small synthetic corpora and trained models, shared by the tests of the pipeline."""

import json
import os
import runpy
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from itertools import islice
from pathlib import Path
from random import Random
from typing import NamedTuple

import pytest

os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side, and so do their ranks
os.environ["HF_HUB_OFFLINE"] = "1"

from heedful.pipeline.commands.main import importing_quickly, main
from heedful.pipeline.demo.grammar import ADJECTIVES, NOUNS, pairs

FORKING = Path(__file__).parent / "forking"
runpy.run_path(str(FORKING / "drawing_once.py"))

# The longest files, which start first so that no worker is left alone with one at the end.
FIRST = [
    "test_ranks.py",
    "test_pretend_gpu.py",
    "test_cuda_graphs.py",
    "test_resume.py",
    "test_docs.py",
    "test_program.py",
    "test_train.py",
    "test_own_trainer.py",
]
SMALL = {
    "transformer": "model=transformer_tiny model.width=32 model.feed_forward=48 "
    "model.encoder_layers=1 model.decoder_layers=2",
    "gru": "model=gru model.width=24 model.state_width=32",
    "bert": "model=bert_tiny model.width=32 model.feed_forward=48",
}
TASKS = {
    "classification": "task=classification text=text label=animal",
    "regression": "task=classification text=first text_pair=second label=score",
    "squad": "task=squad",
    "tagging": "task=tagging",
}


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with importing_quickly():  # which also spares each later collection of garbage the modules
        return (yield)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(FIRST)}
    items.sort(key=lambda item: places.get(item.path.name, len(FIRST)))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config):
    config.option.loadscopereorder = False  # which would start the files with few tests last
    config.add_cleanup((stack := ExitStack()).close)
    os.environ["TESTS_FORKED_PYTHON"] = stack.enter_context(forking_servers())  # for all workers


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")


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


@contextmanager
def forking_servers():
    """Gives a program that acts as `python`."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())  # a socket's path must be short
        for number in 0, 1:
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(f"{folder}/{number}")
                listener.listen()
                server = [sys.executable, FORKING / "server.py", str(listener.fileno())]
                stack.enter_context(
                    subprocess.Popen(server, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
                )
        client = shlex.join([sys.executable, "-IS", str(FORKING / "client.py"), folder])
        (python := Path(folder, "python")).write_text(f'#!/bin/sh\nexec {client} "$@"\n')
        python.chmod(0o700)
        yield str(python)


@pytest.fixture(scope="session")
def forked_python(request):
    """In place of sys.executable, for `-m` or a script: a process that has heedful imported."""
    if hasattr(request.config, "workerinput"):
        yield os.environ["TESTS_FORKED_PYTHON"]
    else:
        with forking_servers() as python:
            yield python


@pytest.fixture
def forked_sweeps(forked_python, monkeypatch):
    """The runs of a sweep that this process makes are forks."""
    program = forked_python, "-m", "heedful"
    monkeypatch.setattr("heedful.pipeline.commands.sweeps.jobs.PROGRAM", program)


@pytest.fixture(scope="session", autouse=True)
def away_from_the_checkout(tmp_path_factory):
    """So `python -m heedful` runs what is installed, beside modules that many users have."""
    folder = tmp_path_factory.mktemp("project")
    for name in "conf", "pipeline", "preprocessing":
        (folder / f"{name}.py").write_text(f"raise SystemExit('The user\\'s {name}.py was run.')")
    with chdir(folder):
        yield


@pytest.fixture
def muon_in_fp32(monkeypatch):
    """On a CPU with bf16, Muon would blow up the last-bit differences between two runs."""
    monkeypatch.setattr("heedful.pipeline.ops.newton_schulz.has_fast_bf16", lambda device: False)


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


def synthetic_lines(name, count, seed):
    """Data that a small BERT can learn, with few enough words for one small vocabulary."""
    random, sentences = Random(seed), (english.rstrip(".") for english, _ in pairs(seed))
    nouns = {noun.english + ending for noun in NOUNS for ending in ("", "s")}
    adjectives = {english for english, _ in ADJECTIVES}
    if name in ("classification", "regression"):
        yield "text\tanimal" if name == "classification" else "first\tsecond\tscore"
    for number, sentence in enumerate(islice(sentences, count)):
        words = sentence.split()
        if name == "classification":
            animal = random.choice(["ant", "bee", "fly"])
            yield f"{sentence} and the {animal}\t{animal}"
        elif name == "regression":
            size, score = random.choice([("tiny", 1000.5), ("fair", 2000), ("huge", 3000)])
            yield f"{sentence}\t{size} {words[-1]}\t{score}"
        elif name == "unanswerable":
            answers = [{"text": "Route 7", "answer_start": len(sentence) + 2}] * (number % 2)
            entry = {"question": f"Which way {number}?", "is_impossible": not answers}
            context = f"{sentence}. Route 7" if answers else sentence
            yield json.dumps(entry | {"context": context, "answers": answers})
        elif name == "squad":
            answer = f"Route {random.randint(1, 9)}"
            parts = [sentence, *islice(sentences, random.randint(0, 5))]
            parts.insert(random.randint(0, len(parts)), answer)
            context = ". ".join(parts)
            answers = [{"text": answer, "answer_start": context.index(answer)}]
            question = f"Which way {' '.join(words[-2:])} {number}?"
            entry = {"id": f"q{number}", "question": question, "context": context}
            yield json.dumps(entry | {"answers": answers})
        else:
            for word in words:
                kind = "B-ANIMAL" if word in nouns else "B-LOOK" if word in adjectives else "O"
                yield f"{word}\t{kind}"
            yield "Route\tB-ROAD\n7\tI-ROAD\n" if number % 2 else ""


@pytest.fixture(scope="session")
def task_texts(tmp_path_factory):
    """NAME.train and NAME.valid for each of TASKS, and a vocab.txt for all of them."""
    folder = tmp_path_factory.mktemp("task-texts")
    for name in TASKS:
        for seed, (split, count) in enumerate({"train": 120, "valid": 7}.items()):
            lines = "\n".join(synthetic_lines(name, count, seed))
            (folder / f"{name}.{split}").write_text(lines + "\n", encoding="utf-8")
    words = "the my and ant bee fly tiny fair huge route which way we laugh because can must today"
    letters = "abcdefghijklmnopqrstuvwxyz0123456789"
    entries = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words.split(), *".,?$[]你好"]
    entries += [*(noun.english for noun in NOUNS), *(english for english, _ in ADJECTIVES)]
    entries += ["see", "hear", "love", "find", "call", *letters, *(f"##{c}" for c in letters)]
    (folder / "vocab.txt").write_text("\n".join(entries) + "\n", encoding="utf-8")
    return folder


@pytest.fixture(scope="session")
def task_data(heedful, task_texts, tmp_path_factory):
    """The prepared folder for "classification", "regression", "squad" or "tagging"."""
    folder = tmp_path_factory.mktemp("task-data")

    def data_of(name):
        if not (folder / name).exists():
            files = f"input={task_texts / name}.train", f"valid_input={task_texts / name}.valid"
            settings = f"vocabulary={task_texts}/vocab.txt", "max_length=48", *TASKS[name].split()
            heedful("prepare", *files, *settings, f"out={folder / name}")
        return folder / name

    return data_of


@pytest.fixture(scope="session")
def tuned(heedful, task_data, tmp_path_factory):
    """The run folder of a small BERT that has learnt one of TASKS. Do not change it."""
    runs = tmp_path_factory.mktemp("tuned")

    def run_of(name):
        if not (runs / name).exists():
            files = f"data={task_data(name)}", f"out={runs / name}"
            settings = "trainer.max_steps=70", "batch_tokens=400", "model.dropout=0"
            optimizer = "optimizer=muon", "optimizer.lr=0.01"
            heedful("train", *files, *heedful.small("bert"), *settings, *optimizer)
        return runs / name

    return run_of


@pytest.fixture
def their_bert(task_texts, tmp_path):
    """A small random model of a transformers class, and the folder that it was saved to."""

    def saved(class_name, **settings):
        import torch
        import transformers

        entries = (task_texts / "vocab.txt").read_bytes()
        sizes = {"hidden_size": 12, "num_attention_heads": 3, "intermediate_size": 20}
        sizes |= {"num_hidden_layers": 2, "max_position_embeddings": 48}
        config = transformers.BertConfig(**{"vocab_size": entries.count(b"\n")} | sizes | settings)
        torch.manual_seed(0)
        network = getattr(transformers, class_name)(config).eval()
        for weight in network.parameters():  # norms and biases too, so that a swap of two shows
            weight.data += 0.3 * torch.randn_like(weight)
        network.save_pretrained(tmp_path / class_name)
        (tmp_path / class_name / "vocab.txt").write_bytes(entries)
        return network, tmp_path / class_name

    return saved
