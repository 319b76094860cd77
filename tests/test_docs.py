"""The manual's examples, in its order and at small size. Only sh and python blocks are run."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
from itertools import islice
from pathlib import Path
from pkgutil import resolve_name
from string import Template

import pytest

from heedful.pipeline.demo.grammar import pairs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
IN_ORDER = "translation adapting pretraining bert-tasks embedders inputs sweeps scaling python"
BLOCK = re.compile(r"^```(sh|python|yaml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
BRIEFLY = "trainer.max_steps=2", "trainer.accelerator=cpu"


def write(name, lines):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("\n".join(lines) + "\n", encoding="utf-8")


@pytest.fixture
def users_folder(tmp_path, monkeypatch, their_bert, tuned):
    """The files that the examples name. Folders stand in for the models on the Hub."""
    monkeypatch.chdir(tmp_path)
    made = pairs(seed=3)
    for name, size in {"train": 40, "val": 2, "test": 2, "example": 1}.items():
        english, german = zip(*islice(made, size), strict=True)
        write(f"{name}.en", english)
        write(f"{name}.de", german)
    write("more.de", (german for _, german in islice(made, 8)))
    write("spa.txt", (f"{one}\t{other}\tcredit" for one, other in islice(made, 30)))
    unit = '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>'
    units = (unit.format(*pair) for pair in islice(made, 30))
    write("memory.tmx", ["<tmx><header/><body>", *units, "</body></tmx>"])
    documents = ["\n".join(text for text, _ in islice(made, 4)) + "\n" for _ in range(10)]
    write("corpus/a.txt", documents)
    write("wiki/AA/wiki_00", (f'<doc id="1" title="A">\nA\n\n{text}</doc>' for text in documents))
    for name in "reviews", "test", "new":
        rows = (f'"{next(made)[0]}",{("bad", "good")[n % 2]},{n % 2}' for n in range(20))
        write(f"{name}.csv", ["review,verdict,stars", *rows])
    for name in "pairs", "held-out":
        write(f"{name}.tsv", ["query\tpassage", *map("\t".join, islice(made, 20))])
    write("passages.txt", (german for _, german in islice(made, 5)))
    write("my-conf/experiment/mine.yaml", ["# @package _global_", "seed: 1"])
    on_hub = {
        "google-bert/bert-base-uncased": "BertForPreTraining",
        "sentence-transformers/all-MiniLM-L6-v2": "BertModel",
        "dslim/bert-base-NER": "BertForTokenClassification",
    }
    for name, kind in on_hub.items():
        shutil.copytree(their_bert(kind, max_position_embeddings=128)[1], name)
    shutil.copytree(tuned("squad"), "runs/questions")


def run_commands(heedful, python, block, monkeypatch):
    variables = {}
    for line in block.splitlines():
        if line.startswith("pip install"):
            continue
        words = shlex.split(Template(line).substitute(variables), comments=True)
        start = words.index("heedful") if "heedful" in words else len(words)
        before, arguments = words[:start], words[start + 1 :]
        typed = before[1] if before[:1] == ["echo"] else ""
        assigned = dict(word.split("=", 1) for word in before if "=" in word)
        if not arguments:
            variables |= assigned
            continue
        if arguments[0] == "train":
            arguments += BRIEFLY
        if {"source=more.en", "target=taught.de"} & {*arguments}:
            arguments.append("max_ratio=1000")  # a model of two steps writes on to its limit
        if before or "trainer.devices=2" in arguments:
            with monkeypatch.context() as patch:
                for name, value in assigned.items():
                    patch.setenv(name, value, prepend=":" if name == "PYTHONPATH" else None)
                command = [python, "-m", "heedful", *arguments]
                subprocess.run(command, input=typed, text=True, check=True, timeout=300)
        else:
            heedful(*arguments)


@pytest.mark.usefixtures("users_folder", "forked_sweeps")
def test_the_examples_run(heedful, forked_python, monkeypatch):
    pages = [ROOT / "README.md", *(ROOT / f"docs/{name}.md" for name in IN_ORDER.split())]
    assert {page for page in PAGES if BLOCK.search(page.read_text("utf-8"))} == set(pages)
    for page in pages:
        for language, block in BLOCK.findall(page.read_text("utf-8")):
            if name := re.match(r"# (\S+\.(py|yaml))\n", block):
                write(name[1], [block])
            elif language == "python":
                write("example.py", [block])
                runpy.run_path("example.py")
            else:
                run_commands(heedful, forked_python, block, monkeypatch)

    config = json.loads(Path("runs/bottleneck/model/config.json").read_text())
    assert config["architecture"]["network"] == "my_networks.Bottleneck"
    monkeypatch.syspath_prepend(".")  # importable, and still a model folder must not import it
    message = heedful.refuses("translate", "checkpoint=runs/bottleneck", "input=example.en")
    assert "HEEDFUL_IMPORT=my_networks" in message


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_each_equation_names_code_that_exists():
    section = (ROOT / "docs/architecture.md").read_text("utf-8").split("\n## ")[1]
    names = re.findall(r"`(\w+\.[\w.]+)`", section)
    assert len(names) > 20 and all(resolve_name(f"heedful.pipeline.{name}") for name in names)
