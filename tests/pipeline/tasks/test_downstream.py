import json
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.tasks.classification import ClassificationConfig, ClassificationTask
from heedful.pipeline.tasks.labelled import LabelledTask
from heedful.pipeline.tasks.squad import SquadTask
from heedful.pipeline.tasks.tagging import TaggingTask
from heedful.preprocessing.storage.prepared import PreparedFolder

SCORES = {
    "classification": ["accuracy", "f1", "matthews", "macro_f1", "loss"],
    "regression": ["pearson", "spearman", "loss"],
    "squad": ["exact_match", "f1"],
    "tagging": ["accuracy", "precision", "recall", "f1", "macro_f1"],
}
INDICES = np.array([5, 0, 31, 12])
ONE_IDLE_STEP = "trainer.max_steps=1", "optimizer.lr=0", "trainer.accelerator=cpu"


@pytest.mark.parametrize("name", SCORES)
def test_a_task_is_learnt_and_a_file_scores_as_its_prepared_form_does(
    heedful, tuned, task_data, task_texts, name
):
    recorded = json.loads((tuned(name) / "metrics.json").read_text())
    assert recorded[SCORES[name][0]] > 90
    for source in (f"data={task_data(name)}", f"input={task_texts / name}.valid"):
        scores = json.loads(heedful("evaluate", f"checkpoint={tuned(name)}", source))
        assert scores.pop("per_class", None) == recorded.get("per_class")
        assert list(scores.pop("intervals")) == SCORES[name]
        assert scores.pop("seen_in_training") == 0
        assert scores == pytest.approx({key: recorded[key] for key in SCORES[name]})


def their_targets(name, record):
    if name == "squad":
        ends = {"start_positions": record["answer_first"], "end_positions": record["answer_last"]}
        return {key: torch.tensor([position]) for key, position in ends.items()}
    if name == "classification":
        return {"labels": torch.tensor([record["label"]])}
    labels = torch.full((1, len(record["tokens"])), -100)
    labels[0, record["tag_positions"]] = torch.tensor(record["tags"])
    return {"labels": labels}


@pytest.mark.parametrize(
    "name, task_type, class_name, outputs",
    [
        ("classification", ClassificationTask, "BertForSequenceClassification", 3),
        ("squad", SquadTask, "BertForQuestionAnswering", 2),
        ("tagging", TaggingTask, "BertForTokenClassification", 5),
    ],
)
def test_the_loss_is_that_of_transformers_and_reaches_every_weight(
    their_bert, task_data, name, task_type, class_name, outputs
):
    theirs, folder = their_bert(class_name, num_labels=outputs)
    task, data = task_type(load_model(folder)), PreparedFolder.open(task_data(name))
    examples, expected = task.examples(data, data.train, seed=0), 0
    for index in INDICES[:, None]:
        record = {column: data.train.values(column, index)[0] for column in data.train.schema.names}
        ids, segments = torch.tensor([record["tokens"]]), torch.tensor([record["segment_ids"]])
        mean = theirs(ids, token_type_ids=segments, **their_targets(name, record)).loss
        expected += mean * len(record.get("tags", [0]))
    (loss,), _ = task.losses(examples.train_batch(INDICES, 0))
    assert_close(loss, expected)
    loss.backward()
    assert all(weight.grad.isfinite().all() for weight in task.network.parameters())


@pytest.mark.parametrize("asked", ["balanced", [1, 5, 0.5]])
def test_class_weights_give_the_weighted_mean_of_torch(tuned, task_data, asked):
    data = PreparedFolder.open(task_data("classification"))
    task = ClassificationTask(
        load_model(tuned("classification")), ClassificationConfig(class_weights=asked)
    )
    task.network.classifier.weight.data.neg_()  # wrong answers, whose losses are far from 0
    batch = task.examples(data, data.train, seed=0).train_batch(np.arange(len(data.train)), 0)
    weights = 1 / batch.labels.bincount() if asked == "balanced" else torch.tensor(asked)
    logits = task.network(batch.inputs)
    weighted, plain = (loss[0] / len(data.train) for loss in task.losses(batch))
    assert_close(weighted, cross_entropy(logits + weights.log(), batch.labels, weights))
    assert_close(plain, cross_entropy(logits, batch.labels))


def test_class_weights_that_do_not_fit_name_the_classes(heedful, task_data, tmp_path):
    run = f"data={task_data('classification')}", f"out={tmp_path}"
    assert "ant, bee, fly" in heedful.refuses("train", *run, "task.class_weights=[1,2]")


@pytest.mark.parametrize(
    "labels", [("fly", "owl", "ant", "bee"), ("FLY", "OWL", "Ant", "bee"), ("fly", "owl", "ant")]
)
def test_an_output_layer_is_kept_by_label_name_or_announced_as_new(
    heedful, their_bert, task_data, tmp_path, labels
):
    theirs, folder = their_bert("BertForSequenceClassification", id2label=dict(enumerate(labels)))
    run = f"data={task_data('classification')}", f"init={folder}", f"out={tmp_path}/run"
    result = heedful.attempt("train", *run, *ONE_IDLE_STEP)
    network = load_model(tmp_path / "run").network
    assert_close(network.bert.words.weight, theirs.bert.embeddings.word_embeddings.weight)
    assert_close(network.pooler.weight, theirs.bert.pooler.dense.weight)
    assert ("with a new output layer" in result.err) == ("bee" not in labels)
    if "bee" in labels:
        assert_close(network.classifier.weight, theirs.classifier.weight[[2, 3, 0]])
    else:
        counts = torch.tensor(load_model(tmp_path / "run").info["label_counts"])
        assert_close(network.classifier.bias.softmax(0), counts / counts.sum(), atol=1e-3, rtol=0)


def test_a_vocabulary_with_two_entries_swapped_is_refused(heedful, their_bert, task_data, tmp_path):
    _, folder = their_bert(
        "BertForSequenceClassification", id2label=dict(enumerate(["ant", "bee", "fly"]))
    )
    entries = (folder / "vocab.txt").read_bytes()
    (folder / "vocab.txt").write_bytes(entries.replace(b"ant\nbee\n", b"bee\nant\n"))
    data = task_data("classification")
    for command in (
        ("train", f"init={folder}", f"out={tmp_path}/run"),
        ("evaluate", f"checkpoint={folder}"),
    ):
        message = heedful.refuses(*command, f"data={data}")
        assert str(folder) in message and str(data) in message and "vocabulary" in message


def test_evaluate_scores_blank_and_long_rows_and_refuses_an_unknown_label(heedful, tuned, tmp_path):
    file = tmp_path / "test.csv"
    command = "evaluate", f"checkpoint={tuned('classification')}", f"input={file}"
    rows = [
        "animal,text",
        "ant,",
        "bee,",
        "fly,",
        *[f"{a},{'dog ' * 500}" for a in ("ant", "bee", "fly")],
    ]
    file.write_text("\n".join([*rows, "bee,the dog can see my cat and the bee"]))
    assert json.loads(heedful(*command))["accuracy"] == pytest.approx(100 * 3 / 7)
    file.write_text("animal,text\nant,a\nwasp,b\n")
    assert "test.csv, line 3: the label 'wasp'" in heedful.refuses(*command)


def test_an_imported_model_is_scored_by_label_name(heedful, their_bert, tmp_path):
    theirs, folder = their_bert("BertForSequenceClassification", id2label={0: "yes", 1: "no"})
    theirs.classifier.bias.data[0] = 100
    theirs.save_pretrained(folder)
    (tmp_path / "test.tsv").write_text("t\tl\na\tyes\nb\tyes\nc\tyes\nd\tno\n")
    command = "evaluate", f"checkpoint={folder}", f"input={tmp_path}/test.tsv"
    assert "text= and label=" in heedful.refuses(*command)
    scores = json.loads(heedful(*command, "text=t", "label=l", "positive=yes"))
    assert (scores["accuracy"], scores["f1"]) == pytest.approx((75, 100 * 6 / 7))


def test_real_values_far_from_zero_are_learnt_like_those_near_it(heedful, task_texts, tmp_path):
    def scores(offset):
        header, *rows = (task_texts / "regression.train").read_text().splitlines()
        cells = (row.rpartition("\t") for row in rows)
        rows = [f"{texts}\t{float(value) + offset}" for texts, _, value in cells]
        (tmp_path / "a.tsv").write_text("\n".join([header, *rows]))
        columns = "text=first", "text_pair=second", "label=score", f"input={tmp_path}/a.tsv"
        data, run = tmp_path / f"data{offset}", f"out={tmp_path}/run{offset}"
        heedful("prepare", "task=classification", *columns, "valid_size=9", f"out={data}")
        settings = *heedful.small("bert"), "trainer.max_steps=10", "optimizer.lr=0.01"
        metrics = json.loads(heedful("train", f"data={data}", run, *settings))
        return metrics["train_loss"], metrics["loss"]

    assert scores(10**12) == pytest.approx(scores(0), rel=1e-3)


@pytest.mark.parametrize(
    "records, pretrained, in_a_step, epochs",
    [
        (100, True, 8, 20),
        (2_000, True, 16, 3),
        (8_000, True, 32, 3),
        (40_000, True, 32, 2),
        (40_000, False, 32, 3),
    ],
)
def test_the_batch_and_the_epochs_follow_the_data(records, pretrained, in_a_step, epochs):
    data = SimpleNamespace(train=MagicMock(token_count=32 * records))
    data.train.__len__.return_value = records
    architecture = SimpleNamespace(config=SimpleNamespace(width=768))
    suggestion = LabelledTask.suggest(data, architecture, pretrained, None)
    assert (suggestion.batch_tokens, suggestion.epochs) == (32 * in_a_step, epochs)
