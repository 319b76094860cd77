"""What a run takes from a checkpoint when the user says nothing more."""

import json
import logging

import numpy as np
import pytest
import torch
import yaml

from heedful import Predictor, lightning_modules
from heedful.pipeline.commands.hydra.command_line import CommandLine
from heedful.pipeline.commands.hydra.train_settings import settings_and_data
from heedful.pipeline.inference.predictors.base import predictor_of
from heedful.pipeline.interchange.folder import load_model
from heedful.preprocessing.readers.queries import Query

WORDS = ["the", "ant", "my", "bee", "and", "fly", "we", "laugh", "today"]
TEXTS = [" ".join(row) for row in np.random.default_rng(0).choice(WORDS, (100, 4))]


def logits_of(model):
    return predictor_of(model).logits([Query([text]) for text in TEXTS]).numpy()


@pytest.fixture
def started(heedful, their_bert, tmp_path, caplog):
    """The logits of a published model, and of a new task on labels that are made from those."""

    def from_labels(outputs, labels_of, **config):
        _, folder = their_bert("BertForSequenceClassification", num_labels=outputs, **config)
        theirs = logits_of(load_model(folder))
        rows = (f"{text}\t{label}\n" for text, label in zip(TEXTS, labels_of(theirs), strict=True))
        (tmp_path / "a.tsv").write_text("text\tlabel\n" + "".join(rows))
        files = f"input={tmp_path}/a.tsv", f"vocabulary={folder}", f"out={tmp_path}/data"
        heedful(
            "prepare", "task=classification", *files, "text=text", "label=label", "valid_size=0"
        )
        with caplog.at_level(logging.INFO, "heedful"):
            task, _ = lightning_modules(tmp_path / "data", dropout=0)
        return theirs, logits_of(task.model)

    return from_labels


@pytest.mark.parametrize("scale, shift", [(1, 0), (1_000, 50)])
def test_a_value_is_kept_in_the_units_of_the_labels(started, scale, shift):
    theirs, ours = started(1, lambda values: scale * values[:, 0] + shift)
    assert ours == pytest.approx(scale * theirs + shift, abs=1e-4 * scale)


@pytest.mark.parametrize("high, low, sign", [("1", "0", 1), ("found", "other", -1)])
def test_one_output_becomes_the_log_odds_of_two_classes(started, high, low, sign):
    theirs, ours = started(1, lambda values: np.where(values[:, 0] > np.median(values), high, low))
    assert ours[:, 1] - ours[:, 0] == pytest.approx(sign * theirs[:, 0], abs=1e-5)


@pytest.mark.parametrize("names", [("0", "1"), ("LABEL_0", "LABEL_1"), ("bad", "good")])
@pytest.mark.parametrize("fits", [True, False])
def test_numbered_classes_keep_a_layer_only_if_it_predicts_them(started, caplog, names, fits):
    def labels_of(logits):
        odds = logits[:, 1] - logits[:, 0]
        return (odds > np.median(odds)).astype(int) if fits else np.arange(len(odds)) % 2

    theirs, ours = started(2, labels_of, id2label=dict(enumerate(names)))
    assert np.allclose(ours, theirs, atol=1e-5) == fits
    assert ("does not fit these labels" in caplog.text) != fits


def test_pretraining_starts_from_the_vocabularys_model_and_keeps_how_it_embeds(
    heedful, their_bert, texts, tmp_path
):
    _, folder = their_bert("BertModel")
    kinds = "Transformer", "Pooling", "Normalize"
    modules = [{"type": f"sentence_transformers.models.{x}", "path": x} for x in kinds]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "Pooling").mkdir()
    (folder / "Pooling/config.json").write_text('{"pooling_mode_max_tokens": true}')
    files = f"input={texts}/documents.txt", f"vocabulary={folder}", f"out={tmp_path}/data"
    heedful("prepare", "task=pretraining", *files, "max_length=16", "valid_size=0")
    run = "train", f"data={tmp_path}/data", f"out={tmp_path}/run", "optimizer.lr=0"
    long = [" ".join(TEXTS[:10])]
    for steps in 1, 2:  # a resumed run does not read the checkpoint
        heedful(*run, f"trainer.max_steps={steps}")
        before, after = (Predictor.load(each).embed(long) for each in (folder, tmp_path / "run"))
        torch.testing.assert_close(after, before)
    assert yaml.safe_load((tmp_path / "run/config.yaml").read_text())["init"] == str(folder)


@pytest.mark.parametrize(
    "setting, is_new",
    [
        ("model.dropout=0", False),
        ("model=bert_tiny", True),
        ("model.layers=1", True),
        ("init=null", True),
    ],
)
def test_naming_a_model_starts_anew(their_bert, heedful, task_texts, tmp_path, setting, is_new):
    _, folder = their_bert("BertModel")
    files = f"input={task_texts}/tagging.train", f"vocabulary={folder}", f"out={tmp_path}/data"
    heedful("prepare", "task=tagging", *files)
    line = CommandLine("train", [f"data={tmp_path}/data", f"out={tmp_path}/run", setting])
    assert settings_and_data(line)[0].init == (None if is_new else str(folder))
