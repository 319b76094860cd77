"""What the labelled tasks share: the length, and what stays out of the training split."""

import json
from pathlib import Path

import pytest

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.prepare import prepare
from heedful.preprocessing.stages.classification import ClassificationStage

COLUMNS = {"text": "text", "label": "label"}


@pytest.fixture
def table(write):
    def table(rows, name="train.tsv", header="text\tlabel"):
        return write(name, "\n".join([header, *("\t".join(map(str, row)) for row in rows)]))

    return table


@pytest.mark.parametrize(
    "words, config, expected",
    [
        (126, None, 128),
        (127, None, 256),
        (900, None, 512),
        (3, {"model_type": "bert", "max_position_embeddings": 64}, 64),
        (900, {"model_type": "roberta", "max_position_embeddings": 513}, 512),  # [PAD] is 0
        (900, {"model_type": "modernbert", "max_position_embeddings": 8192}, 1024),
        (5000, {"model_type": "modernbert", "max_position_embeddings": 8192}, 2048),
    ],
)
def test_max_length_follows_the_data_up_to_the_positions(
    table, write, prepared, bert_entries, words, config, expected
):
    vocabulary = bert_entries("a", "b")
    if config:
        vocabulary = str(Path(write("config.json", json.dumps(config))).parent)
    file = table([("a " * words, "x"), ("b", "y")])
    folder = prepared(ClassificationStage, input=file, vocabulary=vocabulary, **COLUMNS)
    assert folder.settings["max_length"] == expected


def test_a_length_that_was_typed_is_not_taken_for_the_default(table, tmp_path):
    settings = {"input": table([("a " * 200, "x"), ("b", "y")]), **COLUMNS}
    chosen, typed = (settings | {"out": str(tmp_path / name)} for name in "ab")
    prepare(ClassificationStage(**chosen))
    for length in 0, 256:
        assert "up to date" in prepare(ClassificationStage(**chosen, max_length=length))
    prepare(ClassificationStage(**typed, max_length=128))
    with pytest.raises(InputError, match="changed: max_length"):
        prepare(ClassificationStage(**typed))


def test_a_folder_knows_the_checkpoint_of_its_vocabulary_from_anywhere(
    table, write, prepared, bert_entries, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    settings = {"input": table([("a", "x"), ("b", "y")]), **COLUMNS}
    file = bert_entries("a", "b")
    write("config.json", '{"model_type": "bert"}')
    assert prepared(ClassificationStage, vocabulary=".", **settings).checkpoint is None
    write("model.safetensors", "")
    assert prepared(ClassificationStage, vocabulary=".", **settings).checkpoint == str(tmp_path)
    assert prepared(ClassificationStage, vocabulary=file, **settings).checkpoint is None
