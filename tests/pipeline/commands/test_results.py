import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile
from random import Random

import openpyxl
import pytest
from pyarrow import parquet

from heedful.pipeline.commands.output.results import with_kept, writing_results
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.queries import QuerySource, read_texts

UNPACK = {"": bytes, ".gz": gzip.decompress, ".bz2": bz2.decompress, ".xz": lzma.decompress}


@pytest.fixture
def written(tmp_path):
    def written(name, results, packing=""):
        path = tmp_path / (name + packing)
        with writing_results(str(path), overwrite=False) as write:
            write(results[:1])
            write(results[1:])
        return UNPACK[packing](path.read_bytes()).decode()

    return written


def saved(path, results):
    with writing_results(str(path), overwrite=False) as write:
        write(results)
    return path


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


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet", ".jsonl"])
def test_what_is_written_is_read_back_the_same(tmp_path, suffix):
    random, parts = Random(0), [*"=+-@'\",;a 7é", "#N/A", "_x0041_", "_x000D", "\x01", "TRUE"]
    parts += {".tsv": "", ".csv": "\t\n"}.get(suffix, "\t\r\n")  # the others become spaces
    texts = ["".join(random.choices(parts, k=n % 5)) for n in range(1, 400)]
    path = saved(tmp_path / f"a{suffix}", [{"source": text, "translation": text} for text in texts])
    found = read_texts(QuerySource(path=path, text="translation", keep=("source",)), pairs=False)
    assert [query.kept["source"] for query in found] == texts


def test_a_sheet_holds_texts_as_texts_and_numbers_as_numbers(tmp_path):
    ids = ["=1+1", "007", "#N/A", "-Xy3", 12, 10**17 + 1, True]
    path = saved(tmp_path / "a.xlsx", [{"id": each, "p": {"a": 0.25}} for each in ids])
    header, *found = openpyxl.load_workbook(path).active.rows
    assert [cell.value for cell in header] == ["id", "p.a"]
    assert [row[0].value for row in found] == [*ids[:5], "100000000000000001", True]
    assert [row[0].data_type for row in found] == list("ssssnsb") and found[0][1].value == 0.25
    assert b"<f>" not in zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")


def test_a_text_that_a_sheet_would_cut_is_refused(tmp_path):
    saved(tmp_path / "a.xlsx", [{"text": "a" * 32_767}])
    with pytest.raises(InputError, match="Result 2 does not fit"):
        saved(tmp_path / "b.xlsx", [{"text": "a"}, {"text": "a" * 32_768}])
    assert [file.name for file in tmp_path.iterdir()] == ["a.xlsx"]


def test_a_parquet_column_gets_the_type_of_all_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("heedful.pipeline.commands.output.tables._ROWS_AT_ONCE", 1)
    first = {"id": 2**60 + 1, "key": 5, "big": 1, "entities": [], "score": None}
    second = {"id": 2, "key": "007", "big": 2**70, "entities": [{"start": 3}], "score": 0.5}
    found = parquet.read_table(saved(tmp_path / "a.parquet", [first, second])).to_pylist()
    assert found == [first | {"key": "5", "big": "1"}, second | {"big": str(2**70)}]
    assert parquet.read_table(saved(tmp_path / "none.parquet", [])).num_rows == 0


def test_a_negative_number_stays_a_number(written):
    assert rows(written("a.csv", [{"a": -1e-7, "b": "-5"}]))[1] == ["-1e-07", "-5"]


def test_a_kept_column_replaces_nothing():
    found = with_kept({"label": "new"}, {"input_label": "older", "label": "old"})
    assert found == {"input_label": "older", "input_input_label": "old", "label": "new"}
