import json
import re
import shutil
import sys
from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from seqeval import metrics as seqeval
from sklearn import metrics as sklearn

from heedful.pipeline.commands.output.scores import print_scores
from heedful.pipeline.inference.scoring.label_scores import TagResult, scores_by_class, tag_scores
from heedful.pipeline.reports.answers import _expected
from heedful.pipeline.reports.classes import MATRIX_CLASSES, confusions
from heedful.pipeline.reports.evaluation import Evaluation
from heedful.pipeline.reports.history import TrainingHistory
from heedful.preprocessing.stages.squad import Answered


def assert_equals_their_report(scores, report):
    assert scores["macro_f1"] == pytest.approx(100 * report["macro avg"]["f1-score"])
    for name, ours in scores["per_class"].items():
        *shares, support = report.get(name, dict.fromkeys(range(4), 0)).values()
        assert list(ours.values()) == pytest.approx([*(100 * x for x in shares), support])


@pytest.mark.parametrize("size", [1, 4, 200])
def test_scores_by_class_and_by_type_are_those_of_scikit_learn_and_seqeval(size):
    names, options = np.array(list("abcde")), {"output_dict": True, "zero_division": 0}
    labels, predicted = np.random.default_rng(size).integers(5, size=(2, size))
    report = sklearn.classification_report(names[labels], names[predicted], **options)
    assert_equals_their_report(scores_by_class(labels, predicted, names), report)
    as_tags = [TagResult.of(names[labels].tolist(), names[predicted].tolist(), by_entity=False)]
    assert_equals_their_report(tag_scores(as_tags, by_entity=False), report)

    random, tags = Random(size), ["O", "B-LOC", "I-LOC", "B-PER", "I-PER"]
    wanted = [random.choices(tags, k=6) for _ in range(size)]
    given = [[random.choice([tag, tag, random.choice(tags)]) for tag in each] for each in wanted]
    results = [TagResult.of(*each, by_entity=True) for each in zip(wanted, given, strict=True)]
    scores = tag_scores(results, by_entity=True)
    assert_equals_their_report(scores, seqeval.classification_report(wanted, given, **options))


def test_a_matrix_of_many_classes_gathers_the_others_and_loses_no_record():
    labels, predicted = np.random.default_rng(0).integers(50, size=(2, 999))
    matrix = confusions(list(map(str, range(50))), labels, predicted)
    kept = list(map(int, matrix.names[:MATRIX_CLASSES]))
    counts = np.array(matrix.counts)
    assert (counts[:-1, :-1] == sklearn.confusion_matrix(labels, predicted, labels=kept)).all()
    assert counts.sum() == 999


@pytest.fixture
def report_of(heedful, tuned, page_at, tmp_path):
    """The page and the predictions of a tuned model for these lines."""

    def report(name, file, lines):
        (tmp_path / file).write_text("\n".join(lines) + "\n", encoding="utf-8")
        given = f"checkpoint={tuned(name)}", f"input={tmp_path / file}"
        heedful("evaluate", *given, f"report={tmp_path}/a.html")
        predictions = list(map(json.loads, heedful("predict", *given).splitlines()))
        return page_at(tmp_path / "a.html"), predictions

    return report


def test_the_mistakes_of_a_classifier_are_those_of_predict(report_of):
    random, names = Random(0), ["ant", "bee", "fly"]
    rows = [(f"my dog {n} and the {random.choice(names)}", random.choice(names)) for n in range(25)]
    page, found = report_of("classification", "a.tsv", ["text\tanimal", *map("\t".join, rows)])
    labels, predicted = [label for _, label in rows], [each["label"] for each in found]
    matrix = [list(map(int, row[1:])) for row in page.rows("classes", 1)]
    assert matrix == sklearn.confusion_matrix(labels, predicted).tolist()
    wrong = [row for row in range(25) if labels[row] != predicted[row]]
    wrong.sort(key=lambda row: -max(found[row]["probabilities"].values()))
    shown = [(e["where"].rpartition("/")[2], e["Text"]) for e in page.examples("mistakes")]
    assert shown == [(f"a.tsv, line {row + 2}", rows[row][0]) for row in wrong]
    ((_, most),) = Counter(labels).most_common(1)
    assert f"trivial {100 * most / 25:.1f}" in page.text("verdict")


def test_several_labels_are_marked_as_predict_gives_them(heedful, their_bert, page_at, tmp_path):
    kind = {"id2label": dict(enumerate("abc")), "problem_type": "multi_label_classification"}
    _, folder = their_bert("BertForSequenceClassification", **kind)
    rows = {"the dog": "a", "my cat": "b,c", "we laugh": "", "route 7": "a,b,c"}
    (tmp_path / "a.tsv").write_text("t\tl\n" + "".join(f"{t}\t{x}\n" for t, x in rows.items()))
    given = f"checkpoint={folder}", f"input={tmp_path}/a.tsv", "text=t"
    heedful("evaluate", *given, "label=l", f"report={tmp_path}/a.html")
    shown = {each["Text"]: each for each in page_at(tmp_path / "a.html").examples("mistakes")}
    assert shown
    for (text, labels), line in zip(
        rows.items(), heedful("predict", *given).splitlines(), strict=True
    ):
        wanted, found = set(labels) - {","}, set(json.loads(line)["labels"])
        marks = str(shown.get(text))
        assert set(re.findall("missed>(.)", marks)) == wanted - found
        assert set(re.findall("wrong>(.)", marks)) == found - wanted


def test_a_wrong_answer_is_marked_beside_the_right_one(report_of):
    entry = {"id": "q", "question": "Which way?", "context": "My <b>cat. Route 7. The dog"}
    line = json.dumps(entry | {"answers": [{"text": "The dog", "answer_start": 20}]})
    page, (found,) = report_of("squad", "a.jsonl", [line])
    assert found["answer"] == "Route 7"
    assert page.examples("mistakes")[0]["Context"] == (
        "My &lt;b&gt;cat. <mark class=wrong>Route 7</mark>. <mark class=missed>The dog</mark>"
    )
    assert page.rows("questions") == [["With an answer", "1", "1", "0.0", "0.0"]]


def test_the_right_answer_is_marked_where_it_is_a_word_of_its_own():
    assert _expected(Answered("", "", "The fourth had four.", ["four"])) == (15, 19)


def test_a_wrong_entity_is_marked_in_its_sentence(report_of):
    lines = ["the\tO", "dog\tB-ANIMAL", "", "my\tO", "cat\tB-LOOK", "Route\tB-ROAD", "7\tI-ROAD"]
    page, _ = report_of("tagging", "a.conll", lines)
    (mistake,) = page.examples("mistakes")
    road = "<mark class=right>Route 7<small>ROAD</small></mark>"
    assert mistake["where"].endswith("a.conll, line 4")
    assert mistake["Labelled"] == f"my <mark class=missed>cat<small>LOOK</small></mark> {road}"
    assert mistake["Predicted"] == f"my <mark class=wrong>cat<small>ANIMAL</small></mark> {road}"
    assert "One entity type is never predicted: LOOK (1 case)." in page.text("verdict")


def test_real_values_get_a_dot_each_and_pretraining_its_baseline(
    tuned, trained, instance_data, page_at
):
    values = page_at(tuned("regression") / "report.html")
    assert values.section("values").count("h0") == 7 and "Warning" not in values.text("verdict")
    masks = page_at(trained("bert") / "report.html")
    entropy = json.loads((instance_data / "report.json").read_text())["unigram_entropy"]
    assert f"trivial {entropy:.3f}" in masks.text("verdict")
    assert all(each["Fillers"].count("<small>") == 5 for each in masks.examples("masks"))


def test_rare_classes_are_warned_of_and_choose_the_model(heedful, task_texts, tmp_path):
    rows = (f"the dog {n}\t{'ok' if n % 15 else 'fraud'}\n" for n in range(60))
    (file := tmp_path / "a.tsv").write_text("t\tl\n" + "".join(rows))
    files = (
        f"input={file}",
        "valid_size=15",
        f"vocabulary={task_texts}/vocab.txt",
        "text=t",
        "label=l",
    )
    prepared = heedful.attempt("prepare", "task=classification", *files, f"out={tmp_path}/data")
    assert "imbalanced: 56 rows are 'ok', and 4 'fraud'" in prepared.err
    run = f"data={tmp_path}/data", f"out={tmp_path}/run", "trainer.max_steps=5", "optimizer.lr=0.01"
    _, out, err = heedful.attempt("train", *run, *heedful.small("bert"))
    assert "never predicted: fraud (1 case)." in err
    assert "no better than a trivial model that always says 'ok': macro F1 48.3" in err
    assert "monitor: loss" in (tmp_path / "run/config.yaml").read_text()
    assert (json.loads(out)["positive"], json.loads(out)["per_class"]["fraud"]["f1"]) == (
        "fraud",
        0,
    )


@pytest.mark.parametrize(
    "monitor, ours, best_step, warns",
    [("f1", 60.0, 5, False), ("f1", 50.0, 5, True), ("f1", 60.0, 0, True), ("loss", 60.0, 5, True)],
)
def test_a_model_must_beat_its_init(monitor, ours, best_step, warns):
    metrics = {monitor: ours, "best_step": best_step, "init": {monitor: 50.0}}
    unused = {key: {} for key in ("samples", "given", "resolved", "defaults")}
    history = TrainingHistory(metrics=metrics, rows=[], monitor=monitor, **unused)
    verdict = history.verdict(Evaluation(name="", scores=metrics, results=[]))
    assert any("no better than its init=" in each for each in verdict.warnings) == warns
    with_a_new_head = replace(history, step_zero_competes=False)
    assert not with_a_new_head.verdict(Evaluation(name="", scores=metrics, results=[])).warnings


def test_the_page_costs_no_model_and_replaces_no_file_of_the_user(
    heedful, task_data, tmp_path, monkeypatch
):
    command = "train", f"data={task_data('classification')}", f"out={tmp_path}"
    command += (*heedful.small("bert"), "trainer.max_steps=1")
    with monkeypatch.context() as patch:
        for drawing in "render_page", "draw_curves":
            patch.setattr(f"heedful.pipeline.training.saving.finishing.{drawing}", lambda *_: 1 / 0)
        status, scores, err = heedful.attempt(*command)
    assert status == 0 and "The model is saved" in err and not (tmp_path / "report.html").exists()
    assert heedful(*command) == scores and (tmp_path / "report.html").exists()
    shutil.copy(task_data("classification") / "report.html", tmp_path)
    assert "is not a run's report" in heedful.attempt(*command, "overwrite=true").err
    assert "Prepared classification data" in (tmp_path / "report.html").read_text("utf-8")


def test_a_published_models_classes_are_matched_and_never_guessed(heedful, their_bert, tmp_path):
    def attempt(labels, *more):
        (tmp_path / "a.tsv").write_text("t\tl\n" + "".join(f"dog\t{each}\n" for each in labels))
        given = f"checkpoint={folder}", f"input={tmp_path}/a.tsv", "text=t", "label=l"
        return heedful.attempt("evaluate", *given, *more)

    _, folder = their_bert("BertForSequenceClassification", id2label={0: "YES", 1: "NO"})
    (tmp_path / "names.txt").write_text("no\nyes\n")
    numbered, lower = (
        attempt("1110", f"label_names={tmp_path}/names.txt"),
        attempt(["yes"] * 3 + ["NO"]),
    )
    assert numbered.out == lower.out == attempt(["YES"] * 3 + ["NO"]).out != ""
    assert "'yes' is read as 'YES'" in lower.err
    assert attempt("1110").status == 2 and "label_names=" in attempt("1110").err
    _, folder = their_bert("BertForSequenceClassification", id2label={0: "1", 1: "2"})
    assert attempt("01").status == 2


def test_a_terminal_gets_a_rounded_table(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "dumb")
    scores = {"f1": 98.30508, "loss": 0.123456, "steps": 1200, "init": {"f1": 1 / 3}}
    print_scores(scores | {"per_class": {"[red]\x1b": {"recall": 2 / 3, "support": 7}}})
    rows = list(map(str.split, capsys.readouterr().out.splitlines()))
    for row in "f1 98.31 0.33", "loss 0.123", "steps 1,200", r"[red]\x1b 0.67 7":
        assert row.split() in rows


def test_inspect_shows_each_label_at_its_token(heedful, instance_data):
    command = "inspect", f"data={instance_data}", "limit=1"
    record, tokens = json.loads(heedful(*command, "format=jsonl")), heedful(*command).split()[4:]
    for at, label in zip(record["masked_lm_positions"], record["masked_lm_labels"], strict=True):
        assert tokens[at] == f"{record['tokens'][at]}→{label}"


def test_an_answer_that_recurs_is_marked_at_its_offset(report_of):
    entry = {"question": "Which way?", "context": "My cat. The dog. Route 7. The dog"}
    answers = [{"text": "cat", "answer_start": 3}] + [{"text": "dog", "answer_start": 12}] * 2
    page, _ = report_of("squad", "a.jsonl", [json.dumps(entry | {"answers": answers})])
    assert page.examples("mistakes")[0]["Context"].startswith("My cat. The <mark class=missed>dog")
