import itertools
import json
from random import Random

import pytest
from hypothesis import HealthCheck, settings

from heedful.preprocessing.prepare import prepare
from heedful.preprocessing.reporting.inspection import inspect_lines
from heedful.preprocessing.storage.prepared import PreparedFolder

settings.register_profile(
    "quick",
    max_examples=15,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture
def write(tmp_path):
    """Write text or bytes exactly as given, and return the path as a user would type it."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write


@pytest.fixture
def prepared(tmp_path):
    """Run a stage into a new folder, and open that."""
    numbers = itertools.count()

    def prepared(stage_class, **options):
        out = tmp_path / f"prepared-{next(numbers)}"
        prepare(stage_class(out=str(out), **options))
        return PreparedFolder.open(out)

    return prepared


@pytest.fixture
def records():
    """A split's records as `inspect` prints them."""
    return lambda folder, split="train": [
        json.loads(line) for line in inspect_lines(str(folder.path), split, None, "jsonl")
    ]


@pytest.fixture
def dropped():
    return lambda folder: [
        json.loads(line) for line in (folder.path / "dropped.jsonl").read_bytes().splitlines()
    ]


@pytest.fixture
def bert_entries(write):
    """A vocab.txt of BERT's special tokens and these entries."""
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    return lambda *entries: write("vocab.txt", "\n".join([*specials, *entries]) + "\n")


@pytest.fixture
def prose():
    """Synthetic documents of made-up words, a sentence a line."""

    def prose(documents, sentences=8, seed=0):
        random = Random(seed)
        syllables = [c + v for c in "bdklmst" for v in "aeio"]
        words = ["".join(random.choices(syllables, k=random.randint(1, 4))) for _ in range(400)]

        def sentence():
            return " ".join(random.choices(words, k=random.randint(3, 14))) + ".\n"

        return "\n".join("".join(sentence() for _ in range(sentences)) for _ in range(documents))

    return prose
