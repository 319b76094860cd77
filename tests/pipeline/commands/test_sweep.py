"""--multirun through Hydra's sweepers and launchers."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from heedful.pipeline.commands import sweep_jobs
from heedful.pipeline.commands.main import main
from heedful.pipeline.commands.sweep_table import Result, table_of


@pytest.fixture
def sweep(heedful, pair_data, instance_data, tmp_path, monkeypatch):
    """A command whose runs take place in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sweep_jobs, "_status_of", lambda command: main(command[3:]))

    def command(model, *settings):
        data = instance_data if model == "bert" else pair_data
        brief = "trainer.max_steps=1", "batch_tokens=200", "out=all"
        return "train", f"data={data}", *heedful.small(model), *brief, *settings

    return command


def test_each_run_gets_a_folder_and_a_line_and_a_failure_stops_no_other(heedful, sweep):
    out = Path("a${b}, c")
    settings = "seed=1,2", "++model.dropout=1.5,0", "average=choice(0)", f"out={out}", "-m"
    done = heedful.attempt(*sweep("bert", *settings))
    names = [f"seed={seed},++model.dropout=0" for seed in (1, 2)]
    assert done.status == 2 and sorted(os.listdir(out)) == ["multirun.yaml", *names]  # noqa: PTH208
    stored = [json.loads((out / name / "metrics.json").read_text()) for name in names]
    assert list(map(json.loads, done.out.splitlines())) == stored
    losses = [each["loss"] for each in stored]
    assert f"{np.mean(losses):.3f} ± {np.std(losses, ddof=1):.3f}" in done.err.splitlines()[-1]
    assert done.err.count("failed with status 2") == 2


def test_a_swept_share_names_its_folders_as_it_was_typed(heedful, sweep, instance_data):
    heedful(*sweep("bert", f"mix.a={instance_data}", "share.a=0.2,0.5", "-m"))
    assert [each.name for each in sorted(Path("all").glob("*=*"))] == ["share.a=0.2", "share.a=0.5"]


def test_the_table_groups_runs_that_differ_in_the_seed_alone():
    def run(seed, lr, bleu):
        return Result((f"seed={seed}", f"+lr={lr}"), 0, {"bleu": bleu, "steps": 9, "name": "x"})

    runs = [run(1, 0.1, 10), run(1, 0.2, 7), run(2, 0.1, 14), Result(("seed=2", "lr=0.2"), 143, {})]
    assert table_of(runs).splitlines() == [
        "lr   seed            bleu",
        "0.1  1               10.00",
        "0.1  2               14.00",
        "0.1  mean ± sd of 2  12.00 ± 2.83",
        "0.2  1               7.00",
        "0.2  2                             failed with status 143",
    ]


def test_a_file_can_hold_the_sweep_and_the_command_line_narrows_it(heedful, sweep):
    hydra = {"mode": "MULTIRUN", "sweeper": {"params": {"seed": "1,2", "patience": "5,6"}}}
    Path("grid.yaml").write_text(yaml.safe_dump({"hydra": hydra, "workers": "${hydra:job.num}"}))
    shown = heedful(*sweep("gru", "-cp", ".", "-cn", "grid", "seed=3", "model=glob([g*,l*])", "-c"))
    for line, count in {"seed: 3": 4, "patience: 6": 2, "  cell: lstm": 2}.items():
        assert shown.splitlines().count(line) == count
    assert not Path("all").exists()


@pytest.mark.parametrize(("model", "score", "best"), [("gru", "bleu", max), ("bert", "loss", min)])
def test_optuna_seeks_the_better_monitored_score(heedful, sweep, model, score, best):
    search = "hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", "hydra.sweeper.sampler.seed=0"
    rates = "optimizer.lr=tag(log,interval(0.0001,0.1))", "trainer.max_steps=25"
    lines = heedful(*sweep(model, *search, *rates, "-m")).splitlines()
    scores = [json.loads(line)[score] for line in lines]
    found = yaml.safe_load(Path("all/optimization_results.yaml").read_text())
    assert len(set(scores)) == 2 and found["best_value"] == best(scores)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("seed=1,2 optimizer.rl=1", "Did you mean optimizer.lr?"),
        ("seed=range(0)", "names no value"),
        ("optimizer.lr=interval(0,1)", "hydra/sweeper=optuna"),
        ("seed=1,2 hydra.sweep.dir=x", "hydra.sweep.dir. Give the folder as out="),
        ("seed=1,2 hydra/sweeper=optuna hydra.sweeper.direction=minimize", "is to maximize"),
    ],
)
def test_a_mistake_in_all_runs_gets_one_message_and_no_folder(heedful, sweep, settings, message):
    said = heedful.refuses(*sweep("gru", *settings.split(), "-m"))
    assert message in said and said.count("\n") == 1 and not Path("all").exists()


def test_a_users_file_is_not_replaced_by_the_sweepers(heedful, sweep):
    Path("multirun.yaml").write_text("mine")
    assert "'multirun.yaml'" in heedful.refuses(*sweep("gru", "out=.", "seed=1,2", "-m"))
    assert Path("multirun.yaml").read_text() == "mine"


def test_a_signal_reaches_the_launchers_handler_only_when_the_run_has_saved(tmp_path):
    run = (
        "import os, pathlib, signal, time\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])\n"
        "os.kill(os.getppid(), signal.SIGUSR2)\n"
        "assert signal.sigtimedwait([signal.SIGUSR2], 60)\n"
        f"pathlib.Path({str(tmp_path / 'saved')!r}).touch()"
    )
    seen = []
    earlier = signal.signal(signal.SIGUSR2, lambda *_: seen.append((tmp_path / "saved").exists()))
    try:
        assert sweep_jobs._status_of([sys.executable, "-c", run]) == 0
    finally:
        signal.signal(signal.SIGUSR2, earlier)
    assert seen == [True]
