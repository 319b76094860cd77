import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from heedful.preprocessing.readers.own_tables import written_cell
from heedful.preprocessing.readers.queries import QuerySource, read_texts
from heedful.preprocessing.readers.tables import read_table

TEXTS = st.lists(st.text("=+-@'\" ,;\t\n5a", max_size=5), min_size=1, max_size=20)


def table(rows, tabs):
    lines = (",\t"[tabs].join(written_cell(cell, tabs=tabs) for cell in row) for row in rows)
    return "".join(f"{line}\n" for line in lines)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
@settings(max_examples=60)
@given(texts=TEXTS)
@example(texts=["- Ja", '"Halt" sagt er', "'=a", "''+b", "'-5", "'Tis", '""', '"a"'])
def test_a_text_comes_back_as_it_was_written(write, tmp_path, name, texts):
    tabs = name == "a.tsv"
    write(name, table([("source", "translation"), *(("s", text) for text in texts)], tabs))
    if tabs:
        texts = [text.replace("\t", " ").replace("\n", " ") for text in texts]
    source = QuerySource(path=tmp_path / name, text="translation")
    assert [query.texts[0] for query in read_texts(source, pairs=False)] == texts
    rows = read_table(str(source.path), {"source": "source", "target": "translation"})
    assert [row.cells[1] for row in rows] == [text.strip() for text in texts]


def test_typed_spaces_and_a_first_carriage_return_leave_no_mark(write):
    rows = [' \'- Ja \t """Halt"" hier" ', " -5 \t's so"]
    path = write("a.tsv", "\n".join(["source\ttranslation", *rows]))
    found = [row.cells for row in read_table(path, {"s": "source", "t": "translation"})]
    assert found == [("- Ja", '"Halt" hier'), ("-5", "'s so")]
    path = write("a.csv", table([("translation", "n"), ("\r", "1"), ("\r\na", "2")], tabs=False))
    assert [row.cells[0] for row in read_table(path, {"t": "translation"})] == ["", "a"]


@pytest.mark.parametrize("header", ["text,label", "text,translation"])
def test_a_users_own_apostrophe_stays(write, header):
    texts = ["'Tis so", "'=' means equal", "'@anna' she wrote", "- and no guard here"]
    path = write("a.csv", "".join(f"{row}\n" for row in [header, *(f"{t},x" for t in texts)]))
    assert [row.cells[0] for row in read_table(path, {"text": "text"})] == texts
    path = write("a.csv", f"text,label\n{texts[1]},x\n")
    assert [row.cells[0] for row in read_table(path, {"text": "text"})] == texts[1:2]


def test_predictions_with_kept_texts_are_training_data(write):
    rows = [("text", "label", "probabilities.a", "note"), ("- bad film", "=a", "0.5", "checked")]
    path = write("a.csv", table(rows, tabs=False))
    assert [row.cells for row in read_table(path, {"t": "text", "l": "label"})] == [rows[1][:2]]


@pytest.mark.parametrize("title", ["", "Reviews\n", "Reviews\nBy the shop, 2024\nAll of them\n"])
@pytest.mark.parametrize("separator", ",;\t")
def test_training_and_predicting_find_the_same_header(write, tmp_path, title, separator):
    rows = ["id|text", "1|fine", "2|dull", "3|so so"]
    path = write("a.txt", title + "\n".join(rows).replace("|", separator))
    asked = read_texts(QuerySource(path=tmp_path / "a.txt"), pairs=False)
    trained = read_table(path, {"text": "text"})
    assert [q.texts[0] for q in asked] == [r.cells[0] for r in trained] == ["fine", "dull", "so so"]
