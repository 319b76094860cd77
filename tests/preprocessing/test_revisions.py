"""A fingerprint is of the request, and changes only where a file is now read otherwise."""

import hashlib
import json

import pytest

from heedful.preprocessing.stages.classification import ClassificationStage
from heedful.preprocessing.stages.pretraining import PretrainingStage
from heedful.preprocessing.stages.tagging import TaggingStage
from heedful.preprocessing.stages.translation import TranslationStage

PAIRS = TranslationStage, {"level": "word"}
CLASSES = ClassificationStage, {"text": "0", "label": "1"}
TAGS = TaggingStage, {}
OWN = "source\ttranslation\n" + "".join(f"dog {n}\tHund {n}\n" for n in range(300))


def xliff(source, target="Hallo", marks=""):
    units = [("Go", "", "Geh"), (source, marks, target)]
    unit = "<trans-unit><source>{}</source><target {}>{}</target></trans-unit>"
    return f"<xliff><file>{''.join(unit.format(*each) for each in units)}</file></xliff>"


def tmx(last):
    unit = '<tu><tuv lang="en"><seg>a {0}</seg></tuv><tuv lang="{1}"><seg>b</seg></tuv></tu>'
    return f"<tmx>{''.join(map(unit.format, range(61), ['sr-Latn'] * 60 + [last]))}</tmx>"


CASES = [
    (PAIRS, "a.xlf", xliff("Hi {name} <ph>%s</ph>"), False),
    (PAIRS, "a.xlf", xliff("Hi", marks='state="needs-translation"'), False),
    (PAIRS, "a.xlf", xliff("Hi", marks='state="needs-l10n"'), True),
    (PAIRS, "a.xlf", xliff('Hi <x id="PH"/>'), True),
    (PAIRS, "a.xlf", xliff('Hi <x id="1" equiv-text="%s"/>', 'Hallo <x id="1"/>'), True),
    (PAIRS, "a.xlf", xliff("Tom <ph>&amp;amp;</ph> Al"), True),
    (PAIRS, "a.tmx", tmx("sr-Latn-RS"), False),
    (PAIRS, "a.tmx", tmx("sr-Cyrl"), True),
    (PAIRS, "a.csv", "eng,deu\nHi,Hallo\n", False),
    (PAIRS, "a.csv", "eng_Latn,fin_Latn\nHi,Hei\n", True),
    (PAIRS, "a.tsv", OWN + '"Go," I say\t\'s geht\n', False),
    (PAIRS, "a.tsv", OWN + "'- Yes\t'- Ja\n", True),
    (CLASSES, "a.csv", '"a"\t"x"\n"b"\t"y"\n', False),
    (CLASSES, "a.tsv", '"a"\t"x"\n"b"\t"y"\n', True),
    (CLASSES, "a.tsv", "a\t['x']\nb\t['y']\n", True),
    (TAGS, "a.conll", "# one\tof two\na\tB-X\nb\tO\n", False),
    (TAGS, "a.conll", "## one\tof two\na\tB-X\nb\tO\n", True),
    (TAGS, "a.ann", "T1\tX 0 1\ta\n", True),
    ((PretrainingStage, {"next_sentence": False}), "a.txt", "__label__x a b\n", True),
]


@pytest.mark.parametrize("task, name, content, is_revised", CASES, ids=range(len(CASES)))
def test_only_other_records_get_another_fingerprint(
    write, prepared, tmp_path, monkeypatch, task, name, content, is_revised
):
    monkeypatch.setattr("heedful.preprocessing.stages.reading.shard_size", lambda _: 2_000)
    write(f"in/{name}", content)
    if name == "a.ann":
        write("in/a.txt", "a b")
    folder = prepared(task[0], input=str(tmp_path / "in"), valid_size=0, **task[1])
    manifest = json.loads((folder.path / "manifest.json").read_bytes())
    as_released = json.dumps([1, manifest["request"], manifest["vocabularies"]], sort_keys=True)
    assert (folder.fingerprint != hashlib.sha256(as_released.encode()).hexdigest()) == is_revised
