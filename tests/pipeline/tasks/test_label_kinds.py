"""Labels as annotation tools export them, from a file to predictions."""

import json
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch

from heedful.pipeline.demo.grammar import pairs
from heedful.pipeline.inference.scoring.answer_scores import answer_scores
from heedful.pipeline.inference.scoring.label_scores import best_threshold, multilabel_scores
from heedful.pipeline.interchange.folder import load_model, save_model
from heedful.pipeline.ops.filler import LONGEST, NO_FILLER, SEQUENCES, StaticFiller
from heedful.pipeline.reports.evaluation import figures
from heedful.pipeline.tasks.multilabel import MultiLabelledTexts, MultiLabelTask
from heedful.pipeline.tasks.squad import ScoredAnswer, SquadTask
from heedful.preprocessing.storage.prepared import PreparedFolder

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
        (entity,) = found["entities"]
        assert 0.5 < entity.pop("score") <= 1
        assert entity == {"type": "ROAD", "text": "Route  7", "start": start, "end": end}

    records[0]["marks"] += [[1, 2, "ROAD"], [len(records[0]["body"]) - 2] * 2 + ["ROAD"]]
    write_lines(tmp_path / "test.jsonl", records)
    _, scores, warnings = heedful.attempt("evaluate", model, file)
    assert (json.loads(scores)["precision"], json.loads(scores)["recall"]) == (100, 80)
    assert "widened" not in warnings and "1 spans with no word" in warnings

    (tmp_path / "test.conll").write_text("the\tO\n🦉\tO\nRoute\tB-ROAD\n7\tI-ROAD\n", "utf-8")
    words = f"input={tmp_path}/test.conll", "format=conll"
    assert json.loads(heedful("evaluate", model, *words))["f1"] == 100


def test_spans_are_scored_as_given_and_as_predict_gives_them(heedful, tuned, tmp_path):
    """Of the three animals, one has a span with spaces, one a wider and one a part of it."""
    text = "the dog can see my cat because the owl Route 7"
    marks = {" dog ": "ANIMAL", "my cat": "ANIMAL", "ow": "ANIMAL"}
    marks |= {"Route 7": "ROAD", "7": "NUMBER"}
    spans = [[text.index(part), text.index(part) + len(part), kind] for part, kind in marks.items()]
    file = write_lines(tmp_path / "a.jsonl", [{"text": text, "label": spans}])
    settings = f"checkpoint={tuned('tagging')}", f"input={file}", "text=text"
    (found,) = predictions(heedful, *settings)
    assert [each["text"] for each in found["entities"]] == ["dog", "cat", "owl", "Route 7"]
    scores = json.loads(heedful("evaluate", *settings, "spans=label", f"report={tmp_path}/a.html"))
    assert (scores["precision"], scores["recall"]) == (50, 40)
    assert scores["per_class"]["NUMBER"] == {"precision": 0, "recall": 0, "f1": 0, "support": 1}
    assert "NUMBER: missed" in (tmp_path / "a.html").read_text()


def test_validation_scores_nested_spans_as_their_file_does(heedful, learn):
    def spanned(count, seed):
        for sentence in sentences(count, seed):
            marks = [[0, 1, "DOSE"], [1, 3, "UNIT"], [4, 11, "ROAD"], [10, 11, "DOSE"]]
            yield {"text": f"5mg Route 7 {sentence}", "marks": marks}

    folder = learn(spanned(40, 0), spanned(4, 1), "task=tagging", "text=text", "spans=marks")
    model = f"checkpoint={folder}/run"
    of_file = heedful("evaluate", model, f"input={folder}/valid_input.jsonl")
    for scores in of_file, (folder / "run/metrics.json").read_text():
        assert (json.loads(scores)["precision"], json.loads(scores)["recall"]) == (100, 75)
    heedful("export", model, "format=huggingface", f"out={folder}/theirs")
    found = predictions(heedful, f"checkpoint={folder}/theirs", f"input={folder}/input.jsonl")
    assert found[0]["words"][:2] == ["5", "mg"]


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
    scores = json.loads(heedful("evaluate", model, f"data={folder}/data"))
    assert set(figures(scores).values()) == {100}
    assert figures(json.loads(heedful("evaluate", model, marked, "unanswerable=false"))) == {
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


def test_validation_chooses_how_sure_an_answer_must_be(their_bert):
    task = SquadTask(load_model(their_bert("BertForQuestionAnswering")[1]))
    task.model.set_unanswerable(True)
    right, wrong = (1, 1), (0, 0)
    results = [ScoredAnswer(right, right, wrong, odds, True) for odds in (4, 2.6, -3)]
    results += [ScoredAnswer(wrong, wrong, right, odds, False) for odds in (2.1, 1, -1)]
    assert task.metrics(results)["f1"] == 50
    task.calibrate(results)
    assert task.model.settings["threshold"] == 2.25
    assert task.metrics(results)["f1"] == pytest.approx(100 * 5 / 6)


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


ANIMALS = ["fly", "ant", "bee"]
SEVERAL = "task=classification", "text=text", "label=animals", "labels=multiple"


def with_animals(count, seed):
    for number, sentence in enumerate(sentences(count, seed)):
        chosen = [at for at in range(3) if number >> at & 1]
        text = " ".join([*(ANIMALS[at] for at in chosen), *sentence.split()[:2]])
        yield {"text": text, "animals": "+".join(map(str, chosen))}


@pytest.fixture(scope="module")
def several(learn, tmp_path_factory):
    names = tmp_path_factory.mktemp("names") / "names.txt"
    names.write_text("\n".join(ANIMALS))
    reading = "label_separator=+", f"label_names={names}"
    folder = learn(with_animals(64, 0), with_animals(16, 1), *SEVERAL, *reading, steps=4)
    names.unlink()  # the model needs it no more
    return folder


def test_the_threshold_of_validation_is_stored_and_decides_the_labels(heedful, several, tmp_path):
    model, file = f"checkpoint={several}/run", f"input={several}/valid_input.jsonl"
    scores = json.loads(heedful("evaluate", model, file))
    del scores["intervals"], scores["seen_in_training"]
    assert scores.items() <= json.loads((several / "run/metrics.json").read_text()).items()
    found = predictions(heedful, model, file)
    wanted = np.array([[number >> at & 1 for at in range(3)] for number in range(16)], bool)
    probabilities = np.array([list(each["probabilities"].values()) for each in found])
    assert scores["threshold"] == best_threshold(wanted, probabilities) != 0.5
    given = np.array([[name in each["labels"] for name in ANIMALS] for each in found])
    assert (given == (probabilities >= scores["threshold"])).all()
    assert scores["per_class"] == multilabel_scores(wanted, given, ANIMALS)["per_class"]

    other = f"input={write_lines(tmp_path / 'a.jsonl', [{'text': 'ant', 'animals': []}])}"
    assert json.loads(heedful("evaluate", model, other))["threshold"] == scores["threshold"]


def test_several_labels_are_scored_as_by_scikit_learn_at_the_best_threshold():
    from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support

    random = np.random.default_rng(0)
    wanted = random.random((60, 4)) < [0.5, 0.2, 0.1, 0]
    probabilities = (random.random((60, 4)) + wanted / 2) * [0.3, 0.2, 0.1, 0]
    given = probabilities >= best_threshold(wanted, probabilities)
    scores, f1 = multilabel_scores(wanted, given, "abcd"), partial(f1_score, zero_division=0)
    expected = np.transpose(precision_recall_fscore_support(wanted, given, zero_division=0))
    ours = [list(each.values()) for each in scores["per_class"].values()]
    np.testing.assert_allclose(ours, expected * [100, 100, 100, 1])
    assert scores["accuracy"] == pytest.approx(100 * accuracy_score(wanted, given))
    assert scores["micro_f1"] == pytest.approx(100 * f1(wanted, given, average="micro"))
    others = [f1(wanted, probabilities >= n / 100, average="macro") for n in range(1, 47)]
    assert scores["macro_f1"] == pytest.approx(100 * max(others))


def test_several_labels_go_to_transformers_and_come_back(heedful, several, tmp_path):
    from transformers import AutoModelForSequenceClassification

    heedful("export", f"checkpoint={several}/run", "format=huggingface", f"out={tmp_path}/theirs")
    file = f"input={several}/valid_input.jsonl"
    ours = predictions(heedful, f"checkpoint={several}/run", file)
    assert predictions(heedful, f"checkpoint={tmp_path}/theirs", file) == ours

    theirs = AutoModelForSequenceClassification.from_pretrained(tmp_path / "theirs")
    assert list(theirs.config.id2label.values()) == ANIMALS
    data, task = (
        PreparedFolder.open(several / "data"),
        MultiLabelTask(load_model(tmp_path / "theirs")),
    )
    indices, expected = np.array([5, 0, 3]), 0
    for ids in data.train.values("tokens", indices):
        labels = torch.tensor([[float(name in data.vocabulary.tokens(ids)) for name in ANIMALS]])
        expected += theirs(torch.tensor([ids]), labels=labels).loss
    examples = task.examples(data, data.train, seed=0)
    for filler in NO_FILLER, StaticFiller({"tokens": 48, SEQUENCES: 6, LONGEST: 16}):
        torch.testing.assert_close(
            task.losses(examples.train_batch(indices, 0, filler))[1][0], expected
        )


def test_weighting_a_rare_label_leaves_its_probability_true(several):
    task = MultiLabelTask(load_model(several / "run"))
    shares, logits = torch.tensor([0.01, 0.2, 0.9]), torch.zeros(3, requires_grad=True)
    task.network.forward = lambda _: logits.expand(100, 3)
    labels = (torch.arange(100)[:, None] < (100 * shares).round()).float()
    batch = MultiLabelledTexts(None, labels, torch.tensor([0.04, 0.2, 0.9]).logit())
    logits.data = shares.logit()
    assert torch.autograd.grad(task.losses(batch)[0], logits)[0].abs().max() < 1e-5
    logits.data -= 3
    weighted, plain = (
        torch.autograd.grad(task.losses(batch)[kind], logits)[0] for kind in range(2)
    )
    assert (weighted / plain).tolist() == pytest.approx([24**0.5, 2, 1], rel=0.06)
