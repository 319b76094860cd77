import csv
import datetime
import gzip
import io
import json
import zipfile

import datasets
import openpyxl
import pandas
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers import excel
from heedful.preprocessing.readers.tables import read_table

NAMED = {"text": "text", "label": "label"}
POSITIONS = {"text": "0", "label": "1"}
CLEAN = [("fine, truly", "pos"), ("dull", "neg")]

LETTERS = st.characters(categories=["L", "M", "N", "P", "S"])
CELL = st.text(LETTERS | st.sampled_from(' ,;"\n\t'), min_size=1, max_size=12).map(str.strip)
ROWS = st.lists(st.tuples(CELL.filter(bool), CELL), min_size=1, max_size=6)


def cells(path, columns=NAMED, **options):
    return [row.cells for row in read_table(str(path), columns, **options)]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([("text", "label"), *rows])
    return text.getvalue()


def as_objects(rows):
    return [{"text": text, "label": label} for text, label in rows]


def as_parquet(rows):
    file = io.BytesIO()
    parquet.write_table(pa.Table.from_pylist(as_objects(rows)), file)
    return file.getvalue()


def workbook(as_text=False, **sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet.iter_rows() for cell in row if as_text):
            cell.data_type = "s"
    book.save(file)
    return file.getvalue()


def rezipped(content, change):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if "sheet1" in name else old.read(name))
    return file.getvalue()


WRITERS = {
    "comma.csv": as_csv,
    "semicolon.csv": lambda rows: as_csv(rows, delimiter=";"),
    "quoted.csv": lambda rows: as_csv(rows, delimiter="\t", quoting=csv.QUOTE_ALL),
    "quoted.tsv": lambda rows: as_csv(rows, delimiter="\t", quoting=csv.QUOTE_ALL),
    "macintosh.csv": lambda rows: as_csv(rows, lineterminator="\r", quoting=csv.QUOTE_ALL),
    "a.CSV.gz": lambda rows: gzip.compress(as_csv(rows).encode("utf-8-sig")),
    "a.jsonl": lambda rows: "\r\n".join(map(json.dumps, as_objects(rows))),
    "a.json": lambda rows: json.dumps(as_objects(rows), indent=1, ensure_ascii=False),
    "a.parquet": as_parquet,
    "a.xlsx": lambda rows: workbook(as_text=True, data=[("text", "label"), *rows]),
}


@pytest.mark.parametrize("name", WRITERS)
@given(rows=ROWS)
def test_a_table_comes_back_as_written(write, name, rows):
    assert cells(write(name, WRITERS[name](rows))) == rows


@given(ROWS.filter(lambda rows: not set("\t\n") & {c for row in rows for c in "".join(row)}))
def test_tsv_comes_back_as_written(write, rows):
    path = write("a.tsv", "".join(f"{text}\t{label}\n" for text, label in rows))
    assert cells(path, POSITIONS) == rows


@pytest.mark.parametrize("name", WRITERS)
def test_the_content_settles_the_format_of_a_file_with_no_extension(write, name):
    assert cells(write("table", WRITERS[name](CLEAN))) == CLEAN


@pytest.mark.parametrize("content, name", [("a.json", "a.jsonl"), ("a.jsonl", "a.json")])
def test_json_and_json_lines_may_have_each_others_extension(write, content, name):
    assert cells(write(name, WRITERS[content](CLEAN))) == CLEAN


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.tsv", "\ufefflabel\ttext\r\npos\tfine, truly\r\nneg\tdull"),
        ("a.tsv", "Reviews, 2020\n\ntext\tlabel\nfine, truly\tpos\n\t\n \ndull\tneg\n\t\n"),
        ("a.tsv", " Text \tLABEL\t\nfine, truly \tpos \t\ndull\tneg\n"),
        ("a.tsv", "text\tlabel\nfine, truly\tpos\n\ufefftext\tlabel\ndull\tneg\n"),
        ("a.txt", "text\tlabel\nfine, truly\tpos\ndull\tneg\n"),
        ("a.tsv", "text\tlabel\rfine, truly\tpos\rdull\tneg\r"),
        ("a.csv", 'text,label\r"fine, truly",pos\rdull,neg'),
        ("a.tsv", 'Reviews\n\n"text"\t"label"\n"fine, truly"\t"pos"\n"dull"\t"neg"\n'),
        ("a.txt", "text;label\nfine, truly;pos\ndull;neg\n"),
        ("a.csv", "Reviews;;\n;;\nid;text;label\n1;fine, truly;pos\n2;dull;neg\n;;\n"),
        ("a.csv", "sep=;\ntext;label\nfine, truly;pos\ndull;neg\n"),
        ("a.csv", 'label, text\npos, "fine, truly" \nneg, dull\n'),
        ("a.csv", ',text,label\n0,"fine, truly",pos\n1,dull,neg\n'),
        (
            "a.jsonl",
            '\ufeff{"text": "fine, truly", "label": "pos"}\n\n{"Label": "neg", "Text": "dull"}',
        ),
        (
            "a.json",
            '\ufeff{"data": [{"text": "fine, truly", "label": "pos"},\n'
            '{"text": "dull", "label": "neg"}]}',
        ),
    ],
)
def test_an_untidy_table_gives_the_same_as_the_clean_one(write, name, content):
    assert cells(write(name, content)) == CLEAN


def test_a_quote_is_text_in_tsv(write):
    path = write("a.tsv", 'text\tlabel\n"so it began\tpos\na 9" pan\tneg\n')
    assert cells(path) == [('"so it began', "pos"), ('a 9" pan', "neg")]


def test_tsv_with_every_cell_in_quotes_is_csv_unless_told(write):
    path = write("a.tsv", '"a ""b"""\t1\n')
    assert cells(path, POSITIONS) == [('a "b"', "1")]
    assert cells(path, POSITIONS, format="tsv") == [('"a ""b"""', "1")]


@pytest.mark.parametrize("name", WRITERS)
def test_words_that_look_like_missing_values_stay(write, name):
    rows = [(word, word) for word in ("NA", "null", "None", "nan", "007")]
    assert cells(write(name, WRITERS[name](rows))) == rows


def test_false_line_breaks_in_a_cell_become_spaces(write):
    path = write("a.jsonl", json.dumps({"text": "a\rb\x0cc\r\nd", "label": "e\u2028f"}))
    assert cells(path) == [("a b c\nd", "e f")]


def test_json_values_keep_their_spelling(write):
    path = write("a.jsonl", '{"text": 1.50, "label": true}\n{"text": null, "label": NaN}')
    assert cells(path) == [("1.50", "true"), ("", "")]


def test_rows_know_the_line_they_start_on(write):
    path = write("a.csv", 'text,label\n"two\nlines",pos\n\nnext,neg\n')
    assert [(row.file, row.line) for row in read_table(path, NAMED)] == [(path, 2), (path, 5)]


def test_positions_mean_no_header_unless_told(write, caplog):
    path = write("a.tsv", "text\tlabel\nfine\t1\n")
    assert cells(path, POSITIONS) == [("text", "label"), ("fine", "1")]
    assert "line 1 looks like a header" in caplog.text
    assert cells(path, POSITIONS, header=True) == [("fine", "1")]
    with pytest.raises(InputError, match="header=false"):
        cells(path, header=False)


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.csv", "Reviews,\ntext,label\nfine,pos\n"),
        ("a.csv", "text,label,\nfine,pos\n"),
        ("a.csv", ",label\nfine,pos\n"),
        ("a.xlsx", workbook(data=[["Reviews"], [], ["text", "label", "note"], ["fine", "pos"]])),
    ],
    ids=["title", "trailing separator", "unnamed column", "empty column"],
)
def test_the_header_is_found_for_columns_given_by_position(write, name, content):
    assert cells(write(name, content), POSITIONS, header=True) == [("fine", "pos")]


def test_prose_with_commas_is_one_column(write):
    path = write("a.txt", "Well, yes\nNo, never\n")
    assert cells(path, {"text": "0"}) == [("Well, yes",), ("No, never",)]


def test_separators_that_both_fit_ask_for_the_format(write):
    path = write("a.csv", "a,b;c\nd,e;f\n")
    with pytest.raises(InputError, match="format=comma or format=semicolon"):
        cells(path, POSITIONS)
    assert cells(path, POSITIONS, format="semicolon") == [("a,b", "c"), ("d,e", "f")]


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.tsv", "text\tlabel\na\tb\na\tb\tc\n", "a.tsv, line 3 has 3 fields"),
        ("a.tsv", "text\tlabel\na\n", "a.tsv, line 2 has 1 field"),
        ("a.csv", "text,label,\nfine, truly,pos,\n", "a.csv, line 2 has 4 fields"),
        ("a.csv", 'text,label\na,b\n"open,b\nc,d\n', "a.csv, line 3: a quote"),
        ("a.csv", 'text,label\n"open,b\n"c",d\n', "a.csv, line 2: a quote"),
        ("a.csv", "sentence,label\na,b\n", "text=text is not among.*0: 'sentence', 1: 'label'"),
        ("a.csv", "text,text,label\na,b,c\n", "text=text fits several"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"label": 2}', "line 2: text=text is not"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": ', "line 2, column 9 is not valid"),
        ("a.jsonl", '{"text": ["a"], "label": 1}', "line 1: text=text holds a value of type"),
        ("a.jsonl", '{"text": "\\ud83d", "label": 1}', "line 1: text=text .* half a character"),
        ("a.json", '[{"text": "a", "label": 1}, 2]', "a.json, record 2 is a bare value"),
        ("a.parquet", "text,label\n", "Cannot read .*a.parquet"),
        ("a.xlsx", "text,label\n", "Cannot read .*a.xlsx"),
        ("a.xls", "", "Save it as .xlsx"),
        ("a.zip", "", "Unpack it"),
    ],
)
def test_a_faulty_table_names_the_file_the_line_and_the_cause(write, name, content, message):
    with pytest.raises(InputError, match=message):
        cells(write(name, content))


@pytest.mark.parametrize("levels", [100, 100_000])
def test_json_nested_past_the_limit_is_refused(write, levels):
    def nested(levels):
        return write("a.jsonl", f'{{"text": "a", "label": "b", "x": {"[" * levels}{"]" * levels}}}')

    assert cells(nested(99)) == [("a", "b")]
    with pytest.raises(InputError, match=r"line 1: .* limit of 100 levels"):
        cells(nested(levels))


@pytest.mark.parametrize(
    "limit, name",
    [
        ("delimited.MAX_LINE_CHARACTERS", "comma.csv"),
        ("lines.MAX_JSON_CHARACTERS", "a.json"),
        ("cells.MAX_LINE_CHARACTERS", "a.parquet"),
        ("excel.MAX_WORKBOOK_BYTES", "a.xlsx"),
        ("excel.MAX_SHEET_ROWS", "a.xlsx"),
    ],
)
def test_each_limit_on_size_is_enforced(write, monkeypatch, limit, name):
    monkeypatch.setattr(f"heedful.preprocessing.readers.{limit}", 40)
    with pytest.raises(InputError, match=r" 40 (characters|bytes|rows)"):
        cells(write(name, WRITERS[name]([("word\n" * 10, "pos")] * 50)))


def test_spreadsheet_values_read_as_they_are_shown(write):
    rows = [[0.1 + 0.2, 2.0], [datetime.datetime(2020, 1, 2), True], ["a_x000D_\nb", None]]
    path = write("a.xlsx", workbook(data=rows))
    assert cells(path, POSITIONS) == [("0.3", "2"), ("2020-01-02", "true"), ("a\nb", "")]


def test_a_spreadsheet_error_is_not_taken_for_text(write):
    path = write("a.xlsx", workbook(data=[["text", "label"], ["#NAME?", "pos"]]))
    with pytest.raises(InputError, match=r"a\.xlsx, row 2: text=text holds .* #NAME"):
        cells(path)


def test_a_sheet_is_found_by_its_columns_or_named(write):
    table = [["text", "label"], *CLEAN]
    assert cells(write("a.xlsx", workbook(notes=[["About"]], data=table))) == CLEAN
    path = write("b.xlsx", workbook(train=table, dev=table[:2]))
    with pytest.raises(InputError, match=r"'train', 'dev'.*b\.xlsx#train"):
        cells(path)
    assert cells(f"{path}#dev") == CLEAN[:1]


def test_a_workbook_with_an_xml_entity_is_refused(write):
    content = rezipped(
        workbook(data=[["text", "label"], *CLEAN]),
        lambda sheet: b'<!DOCTYPE worksheet [<!ENTITY a "aaaa">]>' + sheet,
    )
    with pytest.raises(InputError, match=r"Cannot read .*a\.xlsx"):
        cells(write("a.xlsx", content))


def test_saved_datasets_and_their_parquet_files_give_class_names(tmp_path):
    table = datasets.Dataset.from_dict(
        {"text": ["fine, truly", "dull", "new"], "label": [1, 0, -1]}
    )
    table = table.cast_column("label", datasets.ClassLabel(names=["neg", "pos"]))
    table.to_parquet(tmp_path / "a.parquet")
    datasets.DatasetDict(train=table, test=table).save_to_disk(tmp_path / "saved")
    assert cells(tmp_path / "a.parquet") == [*CLEAN, ("new", "")]
    assert cells(tmp_path / "saved/train") == [*CLEAN, ("new", "")]
    with pytest.raises(InputError, match=r"several splits.*saved/train"):
        cells(tmp_path / "saved")


def test_arrow_streams_and_files_are_tables(tmp_path):
    table = pa.Table.from_pylist(as_objects(CLEAN * 9))
    for name, writer in ("a.arrow", pa.ipc.new_stream), ("b.arrow", pa.ipc.new_file):
        with writer(str(tmp_path / name), table.schema) as file:
            file.write_table(table)
        assert cells(tmp_path / name) == CLEAN * 9


def test_a_small_file_that_unpacks_to_very_much_is_refused(write, tmp_path, monkeypatch):
    monkeypatch.setattr("heedful.preprocessing.readers.files._PROBE_BYTES", 20_000)
    text = pa.DictionaryArray.from_arrays([0] * 5_000, ["a" * 100_000])
    table = pa.table({"text": text, "label": ["x"] * 5_000})
    parquet.write_table(table, tmp_path / "a.parquet", compression="zstd", store_schema=False)
    with pytest.raises(InputError, match="more than 400 times its size"):
        cells(tmp_path / "a.parquet")
    with pytest.raises(InputError, match="limit of 10 JSON values"):
        cells(write("a.json.gz", gzip.compress(b"[" + b"{}," * 10**6 + b"{}]")))


def test_a_long_cell_in_proper_quotes_is_called_long(write, monkeypatch):
    monkeypatch.setattr("heedful.preprocessing.readers.delimited.MAX_LINE_CHARACTERS", 40)
    with pytest.raises(InputError, match="line 2: the row that starts here is longer"):
        cells(write("a.csv", as_csv([("word\n" * 10, "pos")])))


def test_an_empty_cell_in_the_last_column_does_not_widen_a_row(write, monkeypatch):
    far = rezipped(
        workbook(data=[["text", "label"], *CLEAN]),
        lambda sheet: sheet.replace(b"</row>", b'<c r="XFD1" s="0"/></row>'),
    )
    converted = []
    monkeypatch.setattr(excel, "_shown", lambda value: converted.append(value) or value or "")
    assert cells(write("a.xlsx", far) + "#data") == CLEAN
    assert len(converted) == 9


def test_text_that_looks_like_a_spreadsheets_escape_stays(write):
    path = write("a.xlsx", workbook(data=[["a_x005F_x0041_b", "c"]]))
    assert cells(path, POSITIONS) == [("a_x0041_b", "c")]


def test_the_example_of_a_sheet_is_one_with_a_table(write):
    path = write("a.xlsx", workbook(about=[["A note"]] * 9, pairs=CLEAN))
    with pytest.raises(InputError, match=r"a\.xlsx#pairs"):
        cells(path, POSITIONS)


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table", "list"])
@pytest.mark.parametrize("index", [None, ["r1", "r2"]])
def test_each_orientation_of_pandas_json_is_the_table(write, orient, index):
    frame = pandas.DataFrame(as_objects(CLEAN), index=index)
    text = json.dumps(frame.to_dict("list")) if orient == "list" else frame.to_json(orient=orient)
    assert cells(write("a.json", text)) == CLEAN
