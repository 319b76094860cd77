"""What a run takes where the user names nothing, and that a stored run keeps it."""

import json
import shutil
from dataclasses import replace

import pytest
import yaml

from heedful import lightning_modules
from heedful.pipeline.commands.usage import CONF
from heedful.pipeline.tasks.pretraining import PretrainingTask
from heedful.pipeline.tasks.translation import TranslationTask
from heedful.pipeline.training.monitoring import progress

QUICKLY = "trainer.accelerator=cpu", "trainer.precision=32-true", "batch_tokens=100"
LARGER = {"transformer_micro": 0, "transformer_tiny": 1_000, "transformer_big": 10**9}


@pytest.fixture
def train(heedful, pair_data, tmp_path):
    def run(*settings, data=pair_data, out="run", steps=1):
        folders = f"data={data}", f"out={tmp_path / out}", "++trainer.limit_val_batches=0"
        length = [f"trainer.max_steps={steps}"] if steps else []
        result = heedful.attempt("train", *folders, *QUICKLY, *length, *settings)
        assert result.status == 0, result.err
        return yaml.safe_load((tmp_path / out / "config.yaml").read_text()), result

    return run


def test_the_size_follows_the_corpus_and_a_stored_run_keeps_its_own(train, pair_data, monkeypatch):
    config, result = train()
    assert config["model"]["encoder_layers"] == 2
    assert "Chosen for this corpus: model=transformer_micro" in result.err
    monkeypatch.setattr(TranslationTask, "sizes", LARGER)
    assert train(steps=2)[0]["model"]["encoder_layers"] == 2
    assert train(out="new")[0]["model"]["encoder_layers"] == 4
    assert len(lightning_modules(pair_data)[0].network.encoder) == 4


@pytest.mark.parametrize("way", ["typed", "key", "experiment", "nested", "root", "copy"])
def test_a_model_that_the_user_names_stays(train, tmp_path, way):
    (tmp_path / "mine.yaml").write_text("defaults:\n  - override /model: transformer_tiny\n")
    shutil.copy(CONF / "train.yaml", tmp_path)
    settings = {
        "copy": [f"--config-path={tmp_path}"],
        "typed": ["model=transformer_tiny"],
        "key": ["model.heads=2"],
        "experiment": ["experiment=tatoeba_spa"],
        "nested": ["experiment=multi30k_consistency"],
        "root": [f"--config-dir={tmp_path}", "--config-name=mine"],
    }
    assert train(*settings[way])[0]["model"]["encoder_layers"] == 4


@pytest.mark.parametrize("steps, layers", [((59,), 2), ((99, 59, 90), 2), ((99, 60), 4)])
def test_minutes_takes_the_largest_size_whose_run_is_long_enough(train, monkeypatch, steps, layers):
    fitting = iter(steps)  # of 100 tokens, where the larger size needs 6,000
    monkeypatch.setattr(TranslationTask, "sizes", LARGER)
    monkeypatch.setattr(
        "heedful.pipeline.training.run.planned",
        lambda builder, recipe, _: replace(recipe, steps=1, steps_a_minute=next(fitting)),
    )
    assert train("minutes=1", steps=None)[0]["model"]["encoder_layers"] == layers
    assert next(fitting, None) is None


def test_adapting_mixes_in_the_data_of_the_run_and_scores_it(
    heedful, train, trained, texts, pair_data, tmp_path
):
    own, init = tmp_path / "own", trained("transformer")
    pairs = f"source={texts}/test.en", f"target={texts}/test.de", "valid_size=3"
    heedful("prepare", "task=translation", *pairs, f"vocabulary={init}", f"out={own}")
    config, result = train(data=own)
    assert (config["mix"], config["share"]) == ({"earlier": str(pair_data)}, {"earlier": 0.5})
    assert json.loads(result.out)["mix"]["earlier"]["loss"] > 0
    assert train(data=own, steps=2)[0]["mix"] == config["mix"]

    assert train("mix={}", data=own, out="alone")[0]["mix"] == {}
    assert train(data=own, out="alone", steps=2)[0]["mix"] == {}
    assert train(f"init={init}/model", data=own, out="bare")[0]["mix"] == {}
    again = train(f"init={tmp_path}/run", out="again")[0]
    assert again["mix"] == {"earlier": str(own)}  # its other folder is now data= itself

    shutil.copytree(own, tmp_path / "moved")
    shutil.rmtree(own)
    assert train(f"init={tmp_path}/run", out="gone")[0]["mix"] == {}
    folders = f"data={pair_data}", f"init={tmp_path}/run", f"out={tmp_path}/again"
    assert "mix.earlier=DIR share.earlier=0.5" in heedful.refuses("train", *folders)

    root = f"--config-path={tmp_path}/alone", "--config-name=config"
    assert train(*root, data=tmp_path / "moved", out="repeated")[0]["mix"] == {}

    french = f"target={shutil.copy(texts / 'test.de', tmp_path / 'test.fr')}"
    heedful("prepare", "task=translation", pairs[0], french, f"vocabulary={init}", f"out={own}")
    assert train(f"init={init}", data=own, out="french")[0]["mix"] == {}


def test_a_pretraining_run_goes_on_with_the_size_that_was_chosen(train, instance_data, monkeypatch):
    monkeypatch.setattr(PretrainingTask, "sizes", {"bert_tiny": 0, "bert_mini": 100})
    for steps in 1, 2:
        assert train(data=instance_data, steps=steps)[0]["model"]["width"] == 256


def test_few_validation_pairs_choose_by_the_loss(train):
    assert train()[0]["monitor"] == "loss"


def test_the_time_is_estimated_once_from_the_steps_after_the_first(monkeypatch):
    said, now = [], [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(progress.log, "info", said.append)
    shown = progress.Progress(905)
    shown.start(0)
    for step in range(1, 10):
        now[0] += 100 if step <= 2 else 4
        shown.advance_to(step)
    assert len(said) == 1 and "another 1:00:00" in said[0]
