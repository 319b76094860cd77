"""Labels as annotation tools export them, from a file to predictions."""

import json
from itertools import islice

import pytest

from heedful.pipeline.demo.grammar import pairs

QUICKLY = "batch_tokens=300", "model.dropout=0", "model.layers=1", "optimizer=muon"


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def sentences(count, seed):
    return (english.rstrip(".") for english, _ in islice(pairs(seed), count))


@pytest.fixture(scope="module")
def learn(heedful, task_texts, tmp_path_factory):
    """The folder with data/ and run/ of a small BERT that has learnt these records."""

    def learn(train, valid, *settings, steps=30):
        folder = tmp_path_factory.mktemp("labels")
        files = [
            f"{key}={write_lines(folder / f'{key}.jsonl', records)}"
            for key, records in {"input": train, "valid_input": valid}.items()
        ]
        vocabulary = f"vocabulary={task_texts}/vocab.txt", "max_length=64"
        heedful("prepare", *files, *settings, *vocabulary, f"out={folder}/data")
        training = *heedful.small("bert"), *QUICKLY, "optimizer.lr=0.02"
        run = f"data={folder}/data", f"out={folder}/run", f"trainer.max_steps={steps}"
        heedful("train", *run, *training)
        return folder

    return learn


def predictions(heedful, *settings):
    return list(map(json.loads, heedful("predict", *settings).splitlines()))


def test_spans_are_learnt_scored_and_predicted_at_their_offsets(heedful, learn, tmp_path):
    def spanned(count, seed):
        for sentence in sentences(count, seed):
            start = len(sentence) + 3
            yield {"body": f" {sentence} 🦉Route  7.", "marks": [[start, start + 8, "ROAD"]]}

    columns = "text=body", "spans=marks"
    model = f"checkpoint={learn(spanned(40, 0), spanned(4, 1), 'task=tagging', *columns)}/run"
    records = list(spanned(4, 2))
    file = f"input={write_lines(tmp_path / 'test.jsonl', records)}"
    for record, found in zip(records, predictions(heedful, model, file), strict=True):
        ((start, end, _),) = record["marks"]
        assert found["entities"] == [
            {"type": "ROAD", "text": "Route  7", "start": start, "end": end}
        ]

    records[0]["marks"] += [[1, 2, "ROAD"], [len(records[0]["body"]) - 2] * 2 + ["ROAD"]]
    write_lines(tmp_path / "test.jsonl", records)
    _, scores, warnings = heedful.attempt("evaluate", model, file)
    assert (json.loads(scores)["precision"], json.loads(scores)["recall"]) == (100, 80)
    assert "1 spans widened" in warnings and "1 spans with no word" in warnings

    (tmp_path / "test.conll").write_text("the\tO\n🦉\tO\nRoute\tB-ROAD\n7\tI-ROAD\n", "utf-8")
    words = f"input={tmp_path}/test.conll", "format=conll"
    assert json.loads(heedful("evaluate", model, *words))["f1"] == 100
