"""Checkpoints that stay, and runs that go on from one of them."""

import csv

import pytest
import torch
from safetensors.torch import load_file

REGULARISED = "model.dropout=0.1", "task.consistency=1", "task.word_dropout=0.1"


@pytest.fixture(scope="module")
def command(heedful, pair_data, tmp_path_factory):
    def of(out, steps, *settings):
        model = *heedful.small("transformer"), *REGULARISED, "batch_tokens=100", "log_every=1"
        schedule = "schedule=wsd", "schedule.warmup=2", "schedule.decay=0.5", "validate_every=99"
        folders = f"data={pair_data}", f"out={out}", f"trainer.max_steps={steps}"
        return "train", *folders, *model, *schedule, *settings

    of.trunk = tmp_path_factory.mktemp("trunk")
    heedful(*of(of.trunk, 12, "keep_every=4"))
    of.resume = f"resume={of.trunk}/checkpoints/step-4.ckpt"
    return of


def rates(run):
    with (run / "metrics.csv").open() as file:
        return [float(row["lr"]) for row in csv.DictReader(file)]


def test_the_rate_rises_stays_level_and_falls(command):
    found = rates(command.trunk)
    expected = [0.5, 1, 1, 1, 1, 1, 1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6]
    assert [each / max(found) for each in found] == pytest.approx(expected, rel=1e-4)
    kept = {each.name for each in (command.trunk / "checkpoints").iterdir()}
    assert kept == {"last.ckpt", "step-4.ckpt", "step-8.ckpt", "step-12.ckpt"}


def test_a_branch_ends_as_a_run_that_was_that_long_from_its_start(heedful, command, tmp_path):
    heedful(*command(tmp_path / "branch", 8, command.resume))
    heedful(*command(tmp_path / "whole", 8, "keep_every=5"))
    branch, whole = (
        load_file(tmp_path / f"{x}/model/model.safetensors") for x in ("branch", "whole")
    )
    torch.testing.assert_close(branch, whole, rtol=0, atol=0)
    assert "is finished" in heedful.attempt(*command(tmp_path / "branch", 8, command.resume)).err
    heedful(*command(tmp_path / "whole", 1, "overwrite=true"))
    assert not (tmp_path / "whole/checkpoints/step-5.ckpt").exists()


def test_a_branch_may_take_another_rate_and_seed(heedful, command, tmp_path):
    heedful(*command(tmp_path, 12, command.resume, "optimizer.lr=0.001", "seed=1"))
    assert rates(tmp_path)[:5] == [*rates(command.trunk)[:4], 0.001]


def test_a_wrong_branch_is_refused_and_nothing_is_lost(heedful, command, tmp_path):
    assert "new out=" in heedful.refuses(
        *command(command.trunk, 8, command.resume, "overwrite=true")
    )
    assert "is at step 4" in heedful.refuses(*command(tmp_path, 4, command.resume))
    assert "average" in heedful.refuses(*command(tmp_path, 8, command.resume, "average=0"))
    assert "is no file" in heedful.refuses(*command(tmp_path, 8, f"resume={command.trunk}"))
    assert (command.trunk / "checkpoints/step-4.ckpt").is_file()
