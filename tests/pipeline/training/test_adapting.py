"""Going on from a trained model: fixed layers, and which model is kept."""

import csv
import json
import re

import pytest
import torch
import yaml
from safetensors.torch import load_file

from heedful.pipeline.tasks.pretraining import PretrainingTask

BERT_EMBEDDINGS = r"bert\.(words|positions|segments|norm)\."


@pytest.fixture
def train(heedful, pair_data, instance_data, tmp_path):
    def command(model, *settings, out="run"):
        data = instance_data if model == "bert" else pair_data
        folders = f"data={data}", f"out={tmp_path / out}"
        return "train", *folders, *heedful.small(model), "batch_tokens=200", *settings

    return command


@pytest.mark.parametrize(
    ("model", "layers", "fixed"),
    [
        ("bert", 0, BERT_EMBEDDINGS),
        ("bert", 1, rf"{BERT_EMBEDDINGS}|bert\.blocks\.0\."),
        ("transformer", 1, r"embeddings\.target|encoder\.0\."),
        ("gru", 1, r"embeddings\.target|encoder\."),
    ],
)
def test_frozen_weights_keep_every_bit_and_all_others_learn(
    heedful, train, trained, model, layers, fixed, tmp_path
):
    settings = f"init={trained(model)}", f"freeze={layers}", "+trainer.limit_val_batches=0"
    heedful(*train(model, *settings, "trainer.max_steps=3"))
    before, after = (
        load_file(run / "model/model.safetensors") for run in (trained(model), tmp_path / "run")
    )
    assert before.keys() == after.keys()
    same = {name for name in before if torch.equal(before[name], after[name])}
    assert same == {name for name in before if re.match(fixed, name)}
    saved = torch.load(tmp_path / "run/checkpoints/last.ckpt", weights_only=True)
    assert len(saved["callbacks"]["Averaging"]["averages"]) == len(before) - len(same)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("freeze=3", "this encoder has 2"),
        ("freeze=-1", "at least 0"),
        ("monitor=bleu", "Choose from: mlm_loss, mask_loss, mlm_accuracy"),
    ],
)
def test_a_mistake_is_named_before_any_work(heedful, train, setting, message, tmp_path):
    assert message in heedful.refuses(*train("bert", setting))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("name", "sign"), [("error", 1), ("negated_loss", -1)])
def test_the_monitor_chooses_a_high_score_or_a_low_loss(
    heedful, train, name, sign, tmp_path, monkeypatch
):
    def with_a_score_that_prefers_the_worst(task, results, usual=PretrainingTask.metrics):
        scores = usual(task, results)
        return scores | {name: sign * scores["loss"]}

    monkeypatch.setattr(PretrainingTask, "metrics", with_a_score_that_prefers_the_worst)
    command = train("bert", "trainer.max_steps=4", "validate_every=2", "log_every=2")
    metrics = json.loads(heedful(*command, f"monitor={name}"))
    rows = csv.DictReader((tmp_path / "run/metrics.csv").read_text().splitlines())
    first, last = (float(row["valid_loss"]) for row in rows)
    assert metrics["loss"] == pytest.approx(first, rel=1e-5) and first > last + 1e-3


def test_a_run_keeps_the_monitor_that_it_began_with(heedful, train, tmp_path, monkeypatch):
    def monitor_of(out, steps):
        heedful(*train("bert", f"trainer.max_steps={steps}", out=out))
        return yaml.safe_load((tmp_path / out / "config.yaml").read_text())["monitor"]

    assert monitor_of("earlier", 1) == "loss"
    monkeypatch.setattr(PretrainingTask, "monitor_for", lambda task, data: "mlm_accuracy")
    assert (monitor_of("earlier", 2), monitor_of("later", 1)) == ("loss", "mlm_accuracy")
