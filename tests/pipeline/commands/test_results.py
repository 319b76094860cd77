import bz2
import csv
import gzip
import io
import json
import lzma
from random import Random

import pytest

from heedful.pipeline.commands.output.results import with_kept, writing_results

UNPACK = {"": bytes, ".gz": gzip.decompress, ".bz2": bz2.decompress, ".xz": lzma.decompress}


@pytest.fixture
def written(tmp_path):
    def written(name, results, packing=""):
        path = tmp_path / (name + packing)
        with writing_results(str(path)) as write:
            write(results[:1])
            write(results[1:])
        return UNPACK[packing](path.read_bytes()).decode()

    return written


def rows(text, separator=","):
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True))


@pytest.mark.parametrize("packing", UNPACK)
def test_a_file_holds_what_its_name_says(written, packing):
    results = [{"label": "é", "odds": {"a": 0.25}}, {"label": "b", "words": ["x", "y"]}]
    table = [["label", "odds.a", "words"], ["é", "0.25", ""], ["b", "", '["x", "y"]']]
    assert list(map(json.loads, written("a.jsonl", results, packing).splitlines())) == results
    assert rows(written("a.csv", results, packing)) == table
    assert rows(written("a.tsv", results, packing), "\t") == table


@pytest.mark.parametrize("name, separator", [("a.csv", ","), ("a.tsv", "\t")])
def test_any_text_stays_in_its_cell_and_is_no_formula(written, name, separator):
    random = Random(0)
    texts = ["".join(random.choices('=+-@ \t\r\n",;a', k=n % 6)) for n in range(600)]
    header, *found = rows(written(name, [{"=a": text, "n": 1} for text in texts]), separator)
    assert header == ["'=a", "n"]
    for text, (cell, _) in zip(texts, found, strict=True):
        assert cell in ("+", "-") or not cell.lstrip().startswith(("=", "+", "-", "@"))
        spaced = text.translate(str.maketrans("\t\r\n", "   "))
        assert cell.removeprefix("'") == (text if separator == "," else spaced)


def test_a_negative_number_stays_a_number(written):
    assert rows(written("a.csv", [{"a": -1e-7, "b": "-5"}]))[1] == ["-1e-07", "-5"]


def test_a_kept_column_replaces_nothing():
    found = with_kept({"label": "new"}, {"input_label": "older", "label": "old"})
    assert found == {"input_label": "older", "input_input_label": "old", "label": "new"}
