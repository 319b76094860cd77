"""Labels as annotation tools export them, from a file to predictions."""

import json
from itertools import islice

import pytest

from heedful.pipeline.demo.grammar import pairs
from heedful.pipeline.inference.answer_scores import answer_scores
from heedful.pipeline.interchange.folder import load_model, save_model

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


def questions(count, seed):
    for number, sentence in enumerate(sentences(count, seed)):
        answers = [{"text": "Route 7", "answer_start": 0}] * (number % 2)
        context = f"Route 7. {sentence}" if answers else sentence
        yield {"question": "Which way?", "context": context, "answers": answers} | (
            {} if answers else {"is_impossible": True}
        )


def test_a_model_learns_to_give_no_answer_and_keeps_that_in_an_export(heedful, learn, tmp_path):
    folder = learn(questions(40, 0), questions(4, 1), "task=squad")
    model, marked = f"checkpoint={folder}/run", f"input={folder}/valid_input.jsonl"
    assert set(json.loads(heedful("evaluate", model, f"data={folder}/data")).values()) == {100}
    assert json.loads(heedful("evaluate", model, marked, "unanswerable=false")) == {
        **{"exact_match": 50, "f1": 50, "unanswerable_accuracy": 0},
        **{"answerable_exact_match": 100, "answerable_f1": 100},
    }

    def answers(*settings):
        return [each["answer"] for each in predictions(heedful, *settings)]

    bare = ({key: each[key] for key in ("question", "context")} for each in questions(4, 1))
    unmarked, right = f"input={write_lines(tmp_path / 'a.jsonl', bare)}", ["", "Route 7"] * 2
    heedful("export", model, "format=huggingface", f"out={tmp_path}/theirs")
    exported = f"checkpoint={tmp_path}/theirs"
    assert answers(model, unmarked) == answers(exported, unmarked) == right

    config = json.loads((tmp_path / "theirs/config.json").read_text())
    del config["heedful"]  # so that only the file or the setting can tell
    (tmp_path / "theirs/config.json").write_text(json.dumps(config))
    assert answers(exported, marked) == answers(exported, unmarked, "unanswerable=true") == right
    assert all(answers(exported, unmarked))
    assert json.loads(heedful("evaluate", exported, marked))["f1"] == 100


def test_a_model_of_answerable_questions_always_answers(heedful, learn, tmp_path):
    folder = learn(questions(8, 0), questions(4, 1), "task=squad", "unanswerable=false", steps=1)
    settings = f"checkpoint={folder}/run", f"input={folder}/valid_input.jsonl"
    model = load_model(folder / "run")
    model.network.span.weight.data.zero_()
    model.network.bert.positions.weight.data[0, 0] = 100  # makes [CLS] the likeliest by far
    model.network.span.weight.data[:, 0] = 1
    save_model(model, folder / "run/model")
    assert all(each["answer"] for each in predictions(heedful, *settings))
    assert not any(each["answer"] for each in predictions(heedful, *settings, "unanswerable=true"))
    assert "always gives one" in heedful.attempt("evaluate", *settings).err


@pytest.mark.parametrize(
    "answer, references, expected",
    [
        ("", [], (1, 1)),
        ("The.", [], (1, 1)),
        ("cat", [], (0, 0)),
        ("", ["."], (1, 1)),
        ("", ["The", "a cat"], (0, 0)),
        ("big black cat", ["black cat", "cat, dog"], (0, 0.8)),
    ],
)
def test_answers_are_scored_by_the_rules_of_squad_2(answer, references, expected):
    assert answer_scores(answer, references, "", version_2=True) == pytest.approx(expected)
