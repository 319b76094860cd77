import re
import subprocess
import sys
from itertools import islice

import pytest

from heedful.pipeline.commands.usage import COMMANDS
from heedful.pipeline.demo.grammar import pairs


def test_the_demo_shows_all_three_models_learning(heedful, tmp_path):
    shown = heedful("demo", f"out={tmp_path}")
    right = [int(count) for count in re.findall(r"(\d+) of 100 unseen", shown)]
    assert len(right) == 2 and min(right) >= 90
    losses = [float(each) for each in re.search("unseen text: (.*)", shown)[1].split("->")]
    assert losses[-1] < min(losses[0], float(re.search(r"alone give (\d+\.\d+)", shown)[1]))
    assert len(list(tmp_path.glob("attention/*/1.png"))) == 2
    pages = sorted(tmp_path.glob("runs/*/report.html"))
    assert len(pages) == 3 and shown.endswith("".join(f"  {page}\n" for page in pages))


def test_the_demos_sentences_never_repeat():
    assert len({english for english, _ in islice(pairs(0), 5_000)}) == 5_000


@pytest.mark.parametrize("verb", COMMANDS)
def test_help_shows_examples(heedful, verb):
    assert verb in heedful("--help")
    assert f"  heedful {verb}" in heedful(verb, "--help")


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "heedful", "train", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "heedful.pipeline.commands.usage" in imported
    assert not re.search(r"\b(torch|numpy|hydra|datasets)\b", imported)


def test_a_misspelt_command_gets_the_nearest(heedful):
    assert "Did you mean train?" in heedful.refuses("trian")
