"""The benchmarks in this process, on tiny synthetic files in their publishers' formats."""

import json
import logging
import sys
from importlib import import_module
from itertools import islice
from pathlib import Path

import pytest
from xopen import xopen

from heedful.pipeline.demo.grammar import pairs

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
PAIR_COLUMNS = {
    "mrpc": "\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String",
    "stsb": "index\tgenre\tfilename\tyear\told_index\tsource1\tsource2\t"
    "sentence1\tsentence2\tscore",
}


def parallel_files(made):
    splits = {
        ("multi30k/train", "de"): 100,
        ("multi30k/val", "de"): 2,
        ("multi30k/test_2016_flickr", "de"): 3,
        ("iwslt15-en-vi/train", "vi"): 20,
        ("iwslt15-en-vi/tst2012", "vi"): 2,
        ("iwslt15-en-vi/tst2013", "vi"): 2,
    }
    for (name, language), size in splits.items():
        sources, targets = zip(*islice(made, size), strict=True)
        yield f"{name}.en.gz", sources
        yield f"{name}.{language}.gz", targets
    yield "tatoeba-spa/spa.txt.gz", map("\t".join, islice(made, 40))
    yield "tatoeba-cmn/cmn.txt.gz", (f"{a}\t{b}\tCC-BY 2.0" for a, b in islice(made, 20))


def wikipedia(sentences):
    for number in range(8):
        yield f'<doc id="{number}" url="https://example.org/{number}" title="A">\nA\n'
        yield from (" ".join(islice(sentences, 3)) + "\n" for _ in range(3))
        yield "</doc>"


def classification_files(sentences):
    for name, size in ("sst2/train.tsv.gz", 40), ("sst2/dev.tsv", 8):
        yield name, ["sentence\tlabel", *(f"{next(sentences)} \t{n % 2}" for n in range(size))]
    for split in "train", "dev":
        texts = [f'{next(sentences)}\t"{next(sentences)}' for _ in range(8)]  # quotes are literal
        rows = (f"{n % 2}\t{n}\t{n + 10}\t{pair}" for n, pair in enumerate(texts))
        yield f"mrpc/{split}.tsv", [PAIR_COLUMNS["mrpc"], *rows]
        rows = (
            f"{n}\ta\tb\t2012\t{n}\tnone\tnone\t{pair}\t{0.7 * n:.3f}"
            for n, pair in enumerate(texts)
        )
        yield f"stsb/{split}.tsv", [PAIR_COLUMNS["stsb"], *rows]
        rows = [f"{next(sentences)}\t{('0', '1', '0,2')[n % 3]}\tid{n}" for n in range(12)]
        yield f"goemotions/{split}.tsv.gz", rows


def tagged(sentences, separator, first_tag):
    for sentence in islice(sentences, 6):
        first, *others = sentence.split()
        yield f"{first}{separator}{first_tag}"
        yield from (f"{word}{separator}O" for word in others)
        yield ""


def squad(sentences, version):
    articles = []
    for number in range(12):
        context = f"{next(sentences)} Route {number}"
        answer = {"text": "Route", "answer_start": context.index("Route")}
        entries = [{"id": f"a{number}", "question": "Which way?", "answers": [answer]}]
        if version == "v2.0":
            entries[0]["is_impossible"] = False
            entries.append(
                {"id": f"b{number}", "question": "Why?", "answers": [], "is_impossible": True}
            )
        articles.append({"title": "A", "paragraphs": [{"context": context, "qas": entries}]})
    return [json.dumps({"version": version, "data": articles})]


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """The folder that the benchmarks call DATA."""
    folder, made = tmp_path_factory.mktemp("public"), pairs(seed=5)
    sentences = (english for english, _ in made)
    files = dict(parallel_files(made)) | dict(classification_files(sentences))
    files["wikipedia-en/wiki_00.gz"] = wikipedia(sentences)
    files["wikigold/wikigold.conll.txt"] = ["-DOCSTART- O", "", *tagged(sentences, " ", "I-PER")]
    for name in "wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated":
        files[f"wnut17/{name}"] = tagged(sentences, "\t", "B-creative-work")
    for name in "train-subset", "dev":
        files[f"squad-v1.1/{name}-v1.1.json.gz"] = squad(sentences, "1.1")
    files["squad-v2.0/dev-v2.0-part1.json.gz"] = squad(sentences, "v2.0")
    for name, lines in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        with xopen(folder / name, "w", encoding="utf-8", threads=0) as file:
            file.writelines(f"{line}\n" for line in lines)
    return folder


@pytest.fixture
def module(heedful, monkeypatch, tmp_path):
    """Imports a benchmark anew, with these of its constants changed.

    The commands that it would give to a new process run in this one.
    """

    def imported(name, **constants):
        found = import_module(name)
        for key, value in constants.items():
            monkeypatch.setattr(found, key, value)
        return found

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("heedful"), "handlers", [])
    monkeypatch.setattr(sys, "path", [str(BENCHMARKS), str(BENCHMARKS / "speed"), *sys.path])
    imported("common", heedful=heedful)
    yield imported
    for file in BENCHMARKS.rglob("[!_]*.py"):
        sys.modules.pop(file.stem, None)


@pytest.fixture
def printed(monkeypatch, capfd):
    """The lines that a program prints for these arguments, with JSON as objects."""

    def lines_of(program, *arguments, status=None):
        monkeypatch.setattr(sys, "argv", ["benchmark", *map(str, arguments)])
        capfd.readouterr()
        assert program() == status, capfd.readouterr().out
        lines = capfd.readouterr().out.splitlines()
        return [json.loads(line) if line.startswith("{") else line for line in lines]

    return lines_of
