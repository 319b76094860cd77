"""What a release has stored must open, whole, in every later one. store.py makes the archives."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from heedful.pipeline.interchange import folder
from heedful.pipeline.training import checkpoints
from heedful.preprocessing.storage import prepared

NEWEST = max(each.FORMAT_VERSION for each in (folder, checkpoints, prepared))
KINDS = "transformer", "gru", "pretraining", "classification", "regression", "squad", "tagging"


@pytest.fixture(params=range(1, NEWEST + 1))
def expected(request, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name(f"version_{request.param}.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


@pytest.mark.usefixtures("muon_in_fp32")
@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_run_scores_and_goes_on_as_it_did(heedful, expected, kind):
    stored = expected[kind]
    scores = json.loads(heedful("evaluate", f"checkpoint=runs/{kind}", f"data=data/{kind}"))
    numbers = {key: value for key, value in stored["scores"].items() if type(value) is float}
    assert numbers
    assert {key: scores[key] for key in numbers} == pytest.approx(numbers, rel=1e-4, abs=1e-3)

    history = Path(f"runs/{kind}/metrics.csv").read_text()
    longer = json.loads(heedful(*stored["train"], f"out=runs/{kind}", "trainer.max_steps=10"))
    assert longer["train_loss"] == pytest.approx(stored["train_loss_at_step_10"], rel=1e-3)
    assert Path(f"runs/{kind}/metrics.csv").read_text().startswith(history)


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
