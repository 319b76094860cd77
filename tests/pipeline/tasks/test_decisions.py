import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from heedful import Predictor
from heedful.pipeline.inference.scoring.calibration import fitted_calibration, fitted_offsets
from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.interchange.onnx_export import as_exported
from heedful.pipeline.tasks.classification import ClassificationTask, _positive
from heedful.pipeline.tasks.multilabel import MultiLabelTask

# No text makes fraud likelier than not.
FRAUDS_IN_TEN = {"ant": 4, "bee": 0, "fly": 0, "fair": 0}
TEXTS = [f"{word} v" for word in FRAUDS_IN_TEN]


def honest(count, seed=0):
    """(N, 2) logits and labels that are drawn by them. One in ten is of class 1."""
    random = np.random.default_rng(seed)
    log_odds = random.normal(-2.6, 1, count)
    labels = random.random(count) < 1 / (1 + np.exp(-log_odds))
    return torch.tensor(log_odds)[:, None] * torch.tensor([-0.5, 0.5]), torch.tensor(labels).long()


def applied(fitted, logits):
    return fitted["scale"] * logits + torch.tensor(fitted["bias"])


def test_with_enough_records_the_calibration_is_platts():
    logits, labels = honest(5_000)
    skewed = 3 * logits + torch.tensor([0, 4])
    with torch.inference_mode():  # as Lightning validates
        fitted = fitted_calibration(skewed.clone(), labels.clone())
    platt = LogisticRegression(C=1e6).fit(skewed.diff(), labels).predict_proba(skewed.diff())
    assert np.abs(applied(fitted, skewed).softmax(1).numpy() - platt).mean() < 0.005


def test_groups_with_other_rates_calibrate_to_those_of_the_data():
    logits, labels = honest(5_000)
    chosen = (labels == 1) | (torch.arange(5_000) < 500)
    fitted = fitted_calibration(logits[chosen], labels[chosen], labels.bincount().double() / 5_000)
    rate = applied(fitted, logits).softmax(1)[:, 1].mean().item()
    assert rate == pytest.approx(labels.double().mean().item(), abs=0.01)


def test_a_few_records_that_are_all_right_do_not_make_a_model_certain():
    logits = torch.tensor([[1.0, -1], [-1, 1], [2, 0]], dtype=torch.float64)
    fitted = fitted_calibration(logits, torch.tensor([0, 1, 0]))
    assert applied(fitted, logits).softmax(1) == pytest.approx(logits.softmax(1), abs=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_a_rule_from_ten_rare_records_is_nearly_the_best_on_new_ones(seed):
    offsets = fitted_offsets(*honest(100, seed), torch.tensor([0, np.log(9)]))
    logits, labels = honest(10_000, seed=9)

    def f1(offset):
        return f1_score(labels, logits[:, 1] + offset > logits[:, 0], average="macro")

    assert f1(offsets[1]) > max(map(f1, np.linspace(0, 3, 13))) - 0.015 > f1(0) + 0.05


@pytest.mark.parametrize(
    ("labels", "counts", "positive"),
    [
        (["complaint", "praise"], [1, 9], "complaint"),
        (["ham", "spam"], [9, 1], "spam"),
        (["no", "yes"], [5, 5], "yes"),
        (["0", "1"], [1, 9], "1"),
        (["True", "False"], [9, 1], "True"),
    ],
)
def test_the_positive_class(labels, counts, positive):
    assert _positive(labels, counts) == positive


@pytest.mark.parametrize(
    ("counts", "records", "monitor"),
    [
        ([50, 50], 400, "accuracy"),
        ([30, 70], 400, "macro_f1"),
        ([50, 50], 150, "loss"),
        ([10, 90], 400, "loss"),
        (None, 400, "pearson"),
        (None, 150, "loss"),
    ],
)
def test_the_score_that_chooses_suits_the_validation_data(counts, records, monitor):
    task = ClassificationTask(SimpleNamespace(network=None, labels=counts, settings={}))
    data = SimpleNamespace(valid=range(records), info={"label_counts": counts})
    assert task.monitor_for(data) == monitor
    several = MultiLabelTask(SimpleNamespace(network=None))
    assert several.monitor_for(data) == ("loss" if records == 150 else "macro_f1")


@pytest.fixture(scope="module")
def train(heedful, task_texts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rare")
    for name, endings in {"input": "abcde", "valid_input": "vw"}.items():
        rows = [
            f"{word} {ending}\t{'fraud' if n < frauds else 'ok'}\n"
            for word, frauds in FRAUDS_IN_TEN.items()
            for ending in endings
            for n in range(10)
        ]
        (folder / f"{name}.tsv").write_text("text\tlabel\n" + "".join(rows))
    files = f"input={folder}/input.tsv", f"valid_input={folder}/valid_input.tsv"
    settings = "task=classification", "text=text", "label=label", f"out={folder}/data"
    heedful("prepare", *files, *settings, f"vocabulary={task_texts}/vocab.txt")

    def run(out, *more):
        quickly = "trainer.max_steps=20", "batch_tokens=1000", "optimizer.lr=0.005"
        command = "train", f"data={folder}/data", f"out={out}", *heedful.small("bert"), *quickly
        return json.loads(heedful(*command, "model.dropout=0", *more))

    return run


@pytest.fixture(scope="module")
def run(train, tmp_path_factory):
    train(out := tmp_path_factory.mktemp("rare") / "run")
    return out


@pytest.mark.parametrize("weights", [None, "balanced"])
def test_a_rare_class_is_predicted_with_its_true_probability(train, run, tmp_path, weights):
    if weights:
        train(run := tmp_path / "run", f"task.class_weights={weights}")
    found = Predictor.load(run).predict(TEXTS)
    assert [each["label"] for each in found] == ["fraud", "ok", "ok", "ok"]
    fraud = [each["probabilities"]["fraud"] for each in found]
    assert fraud[0] < 0.5 and np.mean(fraud) == pytest.approx(0.1, abs=0.03)
    scores = json.loads((run / "metrics.json").read_text())
    assert (scores["positive"], scores["f1"]) == ("fraud", pytest.approx(100 * 2 * 4 / (10 + 4)))


def test_exports_give_the_calibrated_probabilities_and_keep_the_rule(heedful, run, tmp_path):
    from transformers import pipeline

    config = json.loads(
        (shutil.copytree(run / "model", tmp_path / "m") / "config.json").read_text()
    )
    config["settings"]["calibration"] = {"scale": 0.7, "bias": [-0.2, 0.3]}
    (tmp_path / "m/config.json").write_text(json.dumps(config))
    heedful("export", f"checkpoint={tmp_path}/m", "format=huggingface", f"out={tmp_path}/out")
    ours, back = (Predictor.load(tmp_path / name).predict(TEXTS) for name in ("m", "out"))
    theirs = pipeline("text-classification", str(tmp_path / "out"), top_k=None, device="cpu")(TEXTS)
    for our, again, their in zip(ours, back, theirs, strict=True):
        probabilities = pytest.approx(our["probabilities"], abs=1e-5)
        assert {each["label"]: each["score"] for each in their} == probabilities
        assert again == {"label": our["label"], "probabilities": probabilities}
    assert ours[0]["label"] == "fraud"
    long = ["ant v " * 200 + "bee v " * 200]
    (ours,), (back,) = (Predictor.load(tmp_path / name).predict(long) for name in ("m", "out"))
    assert back["probabilities"] == pytest.approx(ours["probabilities"], abs=1e-5)
    traced, exported = as_exported(load_model(tmp_path / "m")), load_model(tmp_path / "out")
    torch.testing.assert_close(traced.network.state_dict(), exported.network.state_dict())


def test_evaluate_counts_the_rows_that_a_run_was_trained_on(heedful, run, tmp_path):
    (file := tmp_path / "a.tsv").write_text("text\tlabel\nBee a\tok\nbee z\tok\nfly z\tfraud\n")
    result = heedful.attempt("evaluate", f"checkpoint={run}", f"input={file}")
    scores = json.loads(result.out)
    assert (scores["seen_in_training"], scores["unseen"]["accuracy"]) == (1, 50)
    assert "1 of the 3 records" in result.err
    assert "seen" not in heedful("evaluate", f"checkpoint={run}/model", f"input={file}")

    checkpoint = shutil.copytree(run, tmp_path / "run") / "checkpoints/last.ckpt"
    stored = torch.load(checkpoint)
    stored["run"]["fingerprint"] = "that of the data before it was prepared anew"
    torch.save(stored, checkpoint)
    assert "seen" not in heedful("evaluate", f"checkpoint={tmp_path}/run", f"input={file}")


@pytest.mark.parametrize("is_earlier", [False, True])
def test_a_run_goes_on_as_it_began(train, run, tmp_path, is_earlier):
    file = shutil.copytree(run, tmp_path / "run") / "checkpoints/last.ckpt"
    checkpoint = torch.load(file)
    checkpoint["callbacks"]["Selection"]["merit"] = [-np.inf]  # so that the model is saved again
    if is_earlier:
        del checkpoint["decides"]
    torch.save(checkpoint, file)
    scores = train(tmp_path / "run", "trainer.max_steps=21")
    fitted = load_model(tmp_path / "run").settings.keys() & {"calibration", "decision_offsets"}
    assert (scores["positive"], len(fitted)) == (("ok", 0) if is_earlier else ("fraud", 2))
