import json

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from heedful.pipeline.inference.predictor import Predictor
from heedful.preprocessing.errors import InputError

TEXTS = ["the dog and the bee", None, "my cat and the ant", " "]
COLUMNS = {"number": [1, 2, 3, 4], "text": TEXTS}


def filtered_dataset():
    columns = {"number": [0, 1, 2, 3, 4], "text": ["left out", *TEXTS]}
    return datasets.Dataset.from_dict(columns).filter(lambda row: row["number"] > 0)


@pytest.mark.parametrize(
    "container",
    [
        lambda: pd.DataFrame(COLUMNS | {"other": [pd.NaT, b"x", 1, {2}]}, index=[9, 3, 3, 0]),
        lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
        lambda: pd.DataFrame(COLUMNS)["text"],
        lambda: pd.Series(TEXTS, dtype="string"),
        lambda: pd.DataFrame(COLUMNS).to_dict("records"),
        lambda: pa.table(COLUMNS),
        filtered_dataset,
        lambda: filtered_dataset().to_iterable_dataset(),
    ],
)
def test_each_container_gives_the_results_of_its_texts_and_nulls_for_no_text(tuned, container):
    model = Predictor.load(tuned("classification"))
    null = {"label": None, "probabilities": dict.fromkeys(["ant", "bee", "fly"])}
    found = model.predict(container())
    assert [each["label"] for each in found] == ["bee", None, "ant", None]
    assert found[1::2] == [null, null]
    vectors = model.embed(container())
    np.testing.assert_allclose(vectors[::2], model.embed(TEXTS[::2]), atol=1e-5)
    assert np.isnan(vectors[1::2]).all()


def test_a_table_is_read_by_the_models_columns_or_by_those_named(tuned):
    model, pairs = Predictor.load(tuned("regression")), [("the dog", "huge cat"), ("my owl", None)]
    wanted = model.predict(pairs)
    assert wanted[0]["value"] > 0 and wanted[1:] == model.predict([None]) == [{"value": None}]
    assert model.predict(pd.DataFrame(pairs, columns=["first", "second"]).iloc[:, ::-1]) == wanted
    table = pd.DataFrame(pairs, columns=["a", "b"])
    assert model.predict(table, text="a", text_pair="b") == wanted
    assert model.predict(table[:0]) == []
    with pytest.raises(InputError, match="the input, row 1: text=first is not") as refusal:
        model.predict(table)
    assert "jsonl" not in str(refusal.value) and "format=" not in str(refusal.value)
    with pytest.raises(InputError, match="Two columns are named 'a'"):
        model.predict(table.set_axis(["a", "a"], axis=1))
    with pytest.raises(InputError, match="no table"):
        model.predict(pairs, text="a")


def test_tables_of_questions_and_of_words(tuned):
    answerer, asked = Predictor.load(tuned("squad")), ("Which way?", "a. Route 3")
    rows = [{"id": 7, "question": asked[0], "context": context} for context in (asked[1], None)]
    found = answerer.predict(rows)
    assert [(each["id"], each["answer"]) for each in found] == [(7, "Route 3"), (7, None)]
    assert [each["answer"] for each in answerer.predict(pd.DataFrame(rows))] == ["Route 3", None]
    tagger, words = Predictor.load(tuned("tagging")), [["the", "dog"], ["Route", "7"]]
    table = pd.DataFrame({"tokens": list(map(np.array, words))})
    assert tagger.predict(table) == tagger.predict(table["tokens"]) == tagger.predict(words)


def test_a_tagger_and_a_mask_filler_find_nothing_in_a_blank_and_give_null_for_a_null(
    tuned, trained
):
    table, keys = pd.DataFrame({"text": ["", None]}), ("words", "tags", "entities")
    found = Predictor.load(tuned("tagging")).predict(table)
    assert found == [{key: [] for key in keys}, dict.fromkeys(keys)]
    assert Predictor.load(trained("bert")).predict(table) == [{"masks": []}, {"masks": None}]


def test_max_length_can_be_set_at_loading(tuned):
    texts = ["the " * 6, "the " * 6 + "and my dog"]
    short, usual = (Predictor.load(tuned("tagging"), max_length=n) for n in (8, None))
    np.testing.assert_allclose(short.embed(texts[:1]), usual.embed(texts[:1]))
    assert not np.allclose(short.embed(texts[1:]), usual.embed(texts[1:]))


@pytest.mark.parametrize("embed", [False, True])
@pytest.mark.parametrize(
    "suffix, read",
    [
        ("csv", pd.read_csv),
        ("tsv", pd.read_table),
        ("xlsx", pd.read_excel),
        ("parquet", pd.read_parquet),
        ("jsonl", lambda path: pd.read_json(path, lines=True)),
    ],
)
def test_null_results_keep_their_rows_in_every_format(
    heedful, tuned, tmp_path, suffix, read, embed
):
    rows = (json.dumps({"text": text}) for text in [None, *TEXTS])
    (source := tmp_path / "in.jsonl").write_text("\n".join(rows))
    out = tmp_path / f"out.{suffix}"
    files = f"checkpoint={tuned('classification')}", f"input={source}", f"output={out}"
    heedful("predict", *files, f"embed={embed}")
    column = read(out)["embedding" if embed else "label"]
    assert column.isna().tolist() == [True, False, True, False, True]
