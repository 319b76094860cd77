"""Going on from a trained model: fixed layers, mixed folders, and which model is kept."""

import csv
import json
import re
import shutil

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file

from heedful.pipeline.tasks.pretraining import PretrainingTask
from heedful.preprocessing.storage.joined import JoinedSplit
from heedful.preprocessing.storage.prepared import PreparedFolder

BERT_EMBEDDINGS = r"bert\.(words|positions|segments|norm)\."


@pytest.fixture
def train(heedful, pair_data, instance_data, tmp_path):
    def command(model, *settings, out="run"):
        data = instance_data if model == "bert" else pair_data
        folders = f"data={data}", f"out={tmp_path / out}"
        return "train", *folders, *heedful.small(model), "batch_tokens=200", *settings

    return command


@pytest.fixture(scope="module")
def other(heedful, texts, pair_data, instance_data, tmp_path_factory):
    """For "bert" and for "gru", a second folder with the same vocabulary."""
    folder = tmp_path_factory.mktemp("other (a,b)")
    pairs = f"source={texts}/test.en", f"target={texts}/test.de", "valid_size=3"
    heedful("prepare", "task=translation", *pairs, f"vocabulary={pair_data}", f"out={folder}/gru")
    documents = f"input={texts}/documents.txt", "max_length=24", "seed=5", f"out={folder}/bert"
    heedful("prepare", "task=pretraining", *documents, f"vocabulary={instance_data}")
    return folder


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
        ("mix.a=PAIRS", "Give both"),
        ("share.a=0.5", "Give both"),
        ("mix.a=PAIRS share.a=0.5", "is translation data"),
        ("mix.a=PAIRS share.a=30", "at most 0.99"),
        ("mix.a=x share.a=0.5 mix.b=x share.b=0.5", "add up to 1"),
        ("minutes=0", "at least 0.01"),
        ("monitor=bleu", "Choose from: mlm_loss, mask_loss, mlm_accuracy"),
    ],
)
def test_a_mistake_is_named_before_any_work(heedful, train, pair_data, setting, message, tmp_path):
    settings = [each.replace("PAIRS", str(pair_data)) for each in setting.split()]
    assert message in heedful.refuses(*train("bert", *settings))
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
    low, high = sorted(float(row["valid_loss"]) for row in rows)
    assert metrics["loss"] == pytest.approx(high, rel=1e-5) != low


def test_a_run_keeps_the_monitor_that_it_began_with(heedful, train, tmp_path, monkeypatch):
    def monitor_of(out, steps):
        heedful(*train("bert", f"trainer.max_steps={steps}", out=out))
        return yaml.safe_load((tmp_path / out / "config.yaml").read_text())["monitor"]

    assert monitor_of("earlier", 1) == "mlm_loss"
    monkeypatch.setattr(PretrainingTask, "monitor_for", lambda task, data: "mlm_accuracy")
    assert (monitor_of("earlier", 2), monitor_of("later", 1)) == ("mlm_loss", "mlm_accuracy")


def test_a_folder_that_does_not_fit_the_mix_is_refused(
    heedful, train, texts, instance_data, task_data, tmp_path
):
    same = f"vocabulary={instance_data}"
    for settings, message in {
        ("vocab_size=110",): "another vocabulary",
        (same, "whole_word=true"): "whole_word=True",
        (same, "max_length=600"): "512 positions",
    }.items():
        files = f"input={texts}/documents.txt", f"out={tmp_path}/a", "overwrite=true"
        heedful("prepare", "task=pretraining", *files, *settings)
        assert message in heedful.refuses(*train("bert", f"mix.a={tmp_path}/a", "share.a=0.5"))
    tags = task_data("tagging")
    command = train("bert", f"data={tags}", f"mix.a={tags}", "share.a=0.5")
    assert "does not work with tagging" in heedful.refuses(*command)


def test_joined_splits_give_each_record_as_its_own_split_does(instance_data, other):
    parts = [PreparedFolder.open(each).train for each in (instance_data, other / "bert")]
    joined = JoinedSplit(parts)
    indices = np.random.default_rng(0).integers(3 * len(joined), size=40)
    for column in "tokens", "masked_lm_labels":
        rows = [row for part in parts for each in part.batches for row in each[column].to_pylist()]
        wanted = [rows[index % len(rows)] for index in indices]
        values, lengths = joined.ragged(column, indices)
        assert values.tolist() == [value for row in wanted for value in row]
        assert list(lengths) == list(joined.row_lengths(column, indices)) == [*map(len, wanted)]
        assert joined.values(column, indices) == wanted


@pytest.mark.parametrize(("model", "shuffle"), [("gru", "records"), ("bert", "runs")])
def test_a_mix_resumes_exactly_and_scores_each_folder_as_evaluate_does(
    heedful, train, trained, other, pair_data, instance_data, outcome, model, shuffle, tmp_path
):
    init, mixed = shutil.copytree(trained(model) / "model", tmp_path / "init"), other / model
    settings = f"init={init}", "freeze=0", f"shuffle={shuffle}", f"mix.old={mixed}", "share.old=0.4"
    settings += "trainer.max_steps=4", "validate_every=2"
    heedful(*train(model, *settings, out="whole"))
    stop = "+callbacks.x._target_=mishaps.Signal", "+callbacks.x.step=1"
    assert heedful.attempt(*train(model, *settings, *stop)).status == 143
    assert "share.old (0.4 to 0.5)" in heedful.refuses(*train(model, *settings, "share.old=0.5"))
    data = instance_data if model == "bert" else pair_data
    assert "other data" in heedful.refuses(*train(model, *settings, f"mix.old={data}"))
    shutil.rmtree(init)
    moved = shutil.copytree(mixed, tmp_path / "moved")
    metrics = json.loads(heedful(*train(model, *settings, f"mix.old={moved}")))
    outcome(tmp_path / "run").assert_identical(outcome(tmp_path / "whole"))
    assert "valid_mix.old.loss" in outcome(tmp_path / "run").rows[-1]

    for scores, run in (metrics, tmp_path / "run"), (metrics["init"], trained(model)):
        for ours, folder in (scores, data), (scores["mix"]["old"], mixed):
            wanted = json.loads(heedful("evaluate", f"checkpoint={run}", f"data={folder}"))
            for key in "loss", "mask_loss" if model == "bert" else "chrf":
                assert ours[key] == pytest.approx(wanted[key], rel=1e-5)


def test_step_0_is_kept_when_training_harms_unless_its_head_is_new(
    heedful, tuned, task_data, tmp_path
):
    def harmed(init):
        folders = f"data={task_data('classification')}", f"out={tmp_path / init}"
        harm = "optimizer=sgd", "optimizer.lr=1000", "trainer.max_steps=2", "monitor=loss"
        metrics = json.loads(heedful("train", *folders, f"init={tuned(init)}", *harm))
        return metrics["best_step"], metrics["loss"], metrics["init"]["loss"]

    step, loss, at_first = harmed("classification")
    assert (step, loss) == (0, pytest.approx(at_first))
    runs = tmp_path / "classification", tuned("classification")
    assert len({(run / "model/model.safetensors").read_bytes() for run in runs}) == 1
    step, loss, at_first = harmed("tagging")
    assert step == 2 and loss > at_first
