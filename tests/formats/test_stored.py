"""What a release has stored must open, whole, in every later one. store.py makes the archives."""

import csv
import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch
import yaml

from heedful.pipeline.interchange import folder
from heedful.pipeline.training.saving import checkpoints
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.prepare import prepare
from heedful.preprocessing.stages.base import later_setting
from heedful.preprocessing.stages.tagging import TaggingStage
from heedful.preprocessing.storage import prepared

from . import store

NEWEST = max(each.FORMAT_VERSION for each in (folder, checkpoints, prepared))
KINDS = list(store.VERSIONS)


def test_every_version_is_stored():
    assert set(store.VERSIONS.values()) == set(range(1, NEWEST + 1))


@pytest.fixture
def kind():
    return "gru"


@pytest.fixture
def expected(kind, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name(f"version_{store.ARCHIVES[kind]}.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def rows_of(run):
    rows = csv.DictReader(Path(run, "metrics.csv").read_text().splitlines())
    return [{column: value for column, value in row.items() if value} for row in rows]


@pytest.mark.usefixtures("muon_in_fp32")
@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_run_scores_and_goes_on_as_it_did(heedful, expected, kind):
    stored = expected[kind]
    scores = json.loads(heedful("evaluate", f"checkpoint=runs/{kind}", f"data=data/{kind}"))
    numbers = {key: value for key, value in stored["scores"].items() if type(value) is float}
    assert numbers
    assert {key: scores[key] for key in numbers} == pytest.approx(numbers, rel=1e-4, abs=1e-3)

    history = rows_of(f"runs/{kind}")
    longer = json.loads(heedful(*stored["train"], f"out=runs/{kind}", "trainer.max_steps=10"))
    assert longer["train_loss"] == pytest.approx(stored["train_loss_at_step_10"], rel=1e-3)
    assert rows_of(f"runs/{kind}")[: len(history)] == history
    assert prepared.read_manifest(Path(f"data/{kind}"))["format_version"] == store.VERSIONS[kind]


def test_a_newer_version_asks_for_an_upgrade(heedful, expected):
    def refused(*command):
        message = heedful.refuses(*command)
        return "format version 99" in message and "Upgrade heedful" in message

    checkpoint = torch.load("runs/gru/checkpoints/last.ckpt", weights_only=True)
    checkpoint["run"]["format_version"] = 99
    torch.save(checkpoint, "runs/gru/checkpoints/last.ckpt")
    assert refused(*expected["gru"]["train"], "out=runs/gru")

    for file in Path("data/gru/manifest.json"), Path("runs/gru/model/config.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
    assert refused("inspect", "data=data/gru")
    assert refused("translate", "checkpoint=runs/gru", "input=pairs.tsv")


def edit_checkpoint(run, change):
    path = f"{run}/checkpoints/last.ckpt"
    checkpoint = torch.load(path, weights_only=True)
    for settings in checkpoint["run"]["given"], checkpoint["run"]["resolved"]:
        change(settings)
    torch.save(checkpoint, path)


@pytest.mark.usefixtures("muon_in_fp32")
def test_a_run_from_before_a_setting_existed_goes_on_with_its_default(heedful, expected):
    def forget(settings):
        del settings["average"], settings["one_batch"], settings["trainer"]["gradient_clip_val"]
        del settings["task"]["label_smoothing"], settings["model"]["tied"]
        settings["task"]["_target_"] = "somewhere.Else"

    edit_checkpoint("runs/gru", forget)
    command = *expected["gru"]["train"], "out=runs/gru", "trainer.max_steps=10"
    assert "average (0.1 to 0.5)" in heedful.refuses(*command, "average=0.5")
    longer = json.loads(
        heedful(*command, "task._target_=pipeline.tasks.translation.TranslationTask")
    )
    assert longer["train_loss"] == pytest.approx(expected["gru"]["train_loss_at_step_10"], rel=1e-3)


def test_a_stored_run_keeps_its_optimizer_where_a_new_one_would_get_another(heedful, expected):
    command = *expected["transformer"]["train"], "out=runs/transformer", "trainer.max_steps=7"
    assert "iterations (5 to 3)" in heedful.refuses(*command, "optimizer.iterations=3")
    assert "momentum (0.95 to 0.8)" in heedful.refuses(*command, "optimizer.momentum=0.8")
    for more in [], ["trainer.max_steps=8"], ["trainer.max_steps=9", "optimizer.momentum=0.95"]:
        heedful(*command, *more)
        found = yaml.safe_load(Path("runs/transformer/config.yaml").read_text())["optimizer"]
        assert (found["momentum"], found["iterations"], found["block"]) == (0.95, 5, 0)


def test_a_switch_that_was_stored_as_typed_gives_the_network_that_was_trained(heedful, expected):
    file = Path("runs/gru/model/config.json")
    file.write_text(file.read_text().replace('"bidirectional": true', '"bidirectional": "no"'))
    scores = json.loads(heedful("evaluate", "checkpoint=runs/gru", "data=data/gru"))
    assert scores["loss"] == pytest.approx(expected["gru"]["scores"]["loss"], rel=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_folder_is_up_to_date_and_is_prepared_anew_to_the_same_data(
    heedful, expected, kind
):
    stored = prepared.PreparedFolder.open(f"data/{kind}")
    command = "prepare", *store.preparing(kind)
    assert "is up to date" in heedful(*command, f"out=data/{kind}")
    heedful(*command, "out=anew")
    assert prepared.read_manifest(Path("anew"))["format_version"] == prepared.FORMAT_VERSION
    assert prepared.PreparedFolder.open("anew").fingerprint == stored.fingerprint
    for split in "train", "valid":
        shown = [
            heedful("inspect", f"data={folder}", f"split={split}", "limit=null", "format=jsonl")
            for folder in (stored.path, "anew")
        ]
        assert shown[0] == shown[1]


@pytest.mark.usefixtures("expected")
def test_a_later_setting_of_prepare_counts_only_away_from_its_default():
    @dataclass(kw_only=True)
    class Later(TaggingStage):
        added: int = later_setting(0)

    settings = {"input": "tagging.txt", "vocabulary": "data/pretraining", "max_length": 64}
    stage = Later(**settings, valid_size=4.0, out="data/tagging")
    assert "is up to date" in prepare(stage)
    with pytest.raises(InputError, match="changed: added"):
        prepare(replace(stage, added=1))
