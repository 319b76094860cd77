"""--multirun through Hydra's sweepers and launchers."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from submitit import Job

from heedful.pipeline.commands.main import main
from heedful.pipeline.commands.sweeps import jobs as sweep_jobs
from heedful.pipeline.commands.sweeps.table import RunResult, table_of


@pytest.fixture
def sweep(heedful, pair_data, instance_data, tmp_path, monkeypatch):
    """A command whose runs take place in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sweep_jobs, "_run_process", lambda command: (main(command[3:]), []))

    def command(model, *settings):
        data = instance_data if model == "bert" else pair_data
        brief = "trainer.max_steps=1", "batch_tokens=200", "out=all"
        return "train", f"data={data}", *heedful.small(model), *brief, *settings

    return command


@pytest.fixture
def search(heedful, sweep, monkeypatch):
    """A search whose runs only write a score. It gives the folders that it had to begin."""
    begun, failing = [], []

    def run(command):
        given = dict(each.split("=", 1) for each in command[4:])
        if not (out := Path(given["out"])).joinpath("metrics.json").exists():
            begun.append(out.name)
            if given["hydra.job.num"] in failing:
                return 137, []
            (out / "config.yaml").write_text("monitor: bleu")
            (out / "metrics.json").write_text(json.dumps({"bleu": float(given["average"])}))
        return 0, []

    def search(*settings, killed=()):
        begun[:], failing[:] = [], killed
        done = heedful.attempt(*sweep("gru", "hydra/sweeper=optuna", *settings, "-m"))
        return done.status, list(begun)

    monkeypatch.setattr(sweep_jobs, "_run_process", run)
    return search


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
        return RunResult((f"seed={seed}", f"+lr={lr}"), 0, {"bleu": bleu, "steps": 9, "name": "x"})

    runs = [
        run(1, 0.1, 10),
        run(1, 0.2, 7),
        run(2, 0.1, 14),
        RunResult(("seed=2", "lr=0.2"), 143, {}),
    ]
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


@pytest.mark.parametrize("in_file", [None, {"patience": "5"}])
def test_the_command_line_adds_to_the_sweepers_params(heedful, sweep, in_file):
    Path("grid.yaml").write_text(yaml.safe_dump({"hydra": {"sweeper": {"params": in_file}}}))
    added = "+hydra.sweeper.params.seed='1,2'"
    shown = heedful(*sweep("gru", "-cp", ".", "-cn", "grid", added, "-m", "-c")).splitlines()
    assert [line for line in shown if line.startswith("seed")] == ["seed: 1", "seed: 2"]
    assert shown.count("patience: 5") == (2 if in_file else 0)


@pytest.mark.parametrize(
    ("model", "score", "best"), [("gru", "chrf", max), ("bert", "mlm_loss", min)]
)
def test_optuna_seeks_the_better_monitored_score(heedful, sweep, model, score, best):
    search = "hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", "hydra.sweeper.sampler.seed=0"
    rates = "optimizer.lr=tag(log,interval(0.0001,0.1))", "trainer.max_steps=25"
    rates += ("monitor=chrf",) if model == "gru" else ()
    lines = heedful(*sweep(model, *search, *rates, "-m")).splitlines()
    scores = [json.loads(line)[score] for line in lines]
    found = yaml.safe_load(Path("all/optimization_results.yaml").read_text())
    assert len(set(scores)) == 2 and found["best_value"] == best(scores)


ADAPTIVE = "average=interval(0,1)", "hydra.sweeper.sampler.n_startup_trials=1"
THREE_TRIALS = "hydra.sweeper.n_trials=3", "hydra.sweeper.n_jobs=1"


def test_the_same_search_goes_on_with_the_trial_that_ended_it(search):
    status, first = search(*ADAPTIVE, *THREE_TRIALS, killed="1")
    assert status == 2 and len(first) == 2
    status, second = search(*ADAPTIVE, *THREE_TRIALS)
    assert status == 0 and len(second) == 2 and second[0] == first[1]
    found = yaml.safe_load(Path("all/optimization_results.yaml").read_text())
    assert found["best_value"] == max(float(name.partition("=")[2]) for name in first + second)


def test_a_failure_that_the_search_has_passed_does_not_send_it_another_way(search):
    settings = *ADAPTIVE, *THREE_TRIALS, "hydra.sweeper.max_failure_rate=1"
    status, first = search(*settings, killed="0")
    assert status == 137 and len(first) == 3
    assert search(*settings) == (1, [])


@pytest.mark.parametrize(
    "swept",
    [
        "average=range(0,1,0.5)",
        "--config-name=grid",
        "+hydra.sweeper.params.average='range(0,1,0.5)'",
    ],
)
def test_a_range_leaves_out_its_end_under_optuna_too(search, swept):
    Path("grid.yaml").write_text("hydra: {sweeper: {params: {average: 'range(0,1,0.5)'}}}")
    _, begun = search("-cp", ".", swept, "hydra/sweeper/sampler=grid", *THREE_TRIALS)
    assert sorted(name.partition("=")[2] for name in begun) == ["0.0", "0.5"]


def test_a_killed_job_is_one_failed_run(heedful, sweep, monkeypatch):
    Path("killing.py").write_text(
        "import os, hydra.experimental.callback as hydras\n"
        "class Kill(hydras.Callback):\n"
        "    def on_job_start(self, config, **_):\n"
        "        if config.seed == 1: os.kill(os.getpid(), 9)"
    )
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(Job, "_results_timeout_s", 0)
    settings = "hydra/launcher=submitit_local", "+hydra.callbacks.x._target_=killing.Kill"
    done = heedful.attempt(*sweep("gru", *settings, "seed=1,-1", "-m"))  # -1 ends soonest
    rows = [line.split() for line in done.err.splitlines()[-2:]]
    assert [(row[0], row[-1]) for row in rows] == [("1", "1"), ("-1", "2")], done.err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("seed=1,2 optimizer.rl=1", "Did you mean optimizer.lr?"),
        ("seed=range(0)", "names no value"),
        ("optimizer.lr=interval(0,1)", "hydra/sweeper=optuna"),
        ("seed=1,2 hydra.sweep.dir=x", "hydra.sweep.dir. Give the folder as out="),
        ("seed=1,2 hydra/sweeper=optuna hydra.sweeper.direction=minimize", "is to maximize"),
        ("seed=1,2 hydra/sweeper=optuna hydra.sweeper.storage=sqlite:///a", "sweeper.storage"),
    ],
)
def test_a_mistake_in_all_runs_gets_one_message_and_no_folder(heedful, sweep, settings, message):
    said = heedful.refuses(*sweep("gru", *settings.split(), "-m"))
    assert message in said and said.count("\n") == 1 and not Path("all").exists()


def test_a_users_file_is_not_replaced_by_the_sweepers(heedful, sweep):
    Path("multirun.yaml").write_text("mine")
    assert "'multirun.yaml'" in heedful.refuses(*sweep("gru", "out=.", "seed=1,2", "-m"))
    assert Path("multirun.yaml").read_text() == "mine"


@pytest.fixture
def handle():
    """Sets a signal's handler for this test."""
    earlier = {}
    yield lambda number, handler: earlier.setdefault(number, signal.signal(number, handler))
    for number, handler in earlier.items():
        signal.signal(number, handler)


@pytest.fixture
def signalled(pair_data, tmp_path, monkeypatch):
    """A sweep whose one run gives it a signal, waits to get that back, and saves."""

    def command(name):
        run = (
            "import os, pathlib, signal\n"
            f"signal.pthread_sigmask(signal.SIG_BLOCK, [signal.{name}])\n"
            f"os.kill(os.getppid(), signal.{name})\n"
            f"assert signal.sigtimedwait([signal.{name}], 60)\n"
            "pathlib.Path('saved').touch()\n"
            f"raise SystemExit(128 + signal.{name})"
        )
        monkeypatch.setattr(sweep_jobs, "PROGRAM", (sys.executable, "-c", run))
        return "train", f"data={pair_data}", "out=all", "-m"

    monkeypatch.chdir(tmp_path)
    return command


@pytest.mark.parametrize("name", ["SIGUSR2", "SIGHUP"])
def test_a_signal_reaches_our_handler_only_when_the_run_has_saved(heedful, signalled, handle, name):
    seen = []
    handle(signal.Signals[name], lambda *_: seen.append(Path("saved").exists()))
    assert heedful.attempt(*signalled(name)).status == 128 + signal.Signals[name]
    assert seen == [True]


def test_a_preempted_job_gives_submitit_no_result(heedful, signalled, handle, monkeypatch):
    """Submitit ignores SIGTERM, and writes a result for all but a SystemExit."""
    monkeypatch.setattr(
        "heedful.pipeline.commands.sweeps.sweep.Jobs",
        lambda line, out, **_: sweep_jobs.Jobs(line, out, searches=False, submitted=True),
    )
    monkeypatch.setattr("heedful.pipeline.commands.sweeps.slurm.GRACE_SECONDS", 0)
    handle(signal.SIGTERM, lambda *_: None)
    with pytest.raises(SystemExit, match="143"):
        heedful.attempt(*signalled("SIGTERM"))
    assert Path("saved").exists()


def test_under_nohup_a_run_ignores_a_hang_up(handle):
    handle(signal.SIGHUP, signal.SIG_IGN)
    assert sweep_jobs._run_process(["sh", "-c", "kill -HUP $PPID $$"]) == (0, [])


@pytest.mark.skipif(sys.platform != "linux", reason="needs prctl")
def test_a_run_ends_when_its_sweep_is_killed():
    run = "trap 'echo saved; exit' TERM; kill -9 $PPID; for n in $(seq 300); do sleep 0.1; done"
    script = f"import {sweep_jobs.__name__} as jobs; jobs._run_process(['sh', '-c', {run!r}])"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (-signal.SIGKILL, "saved\n")
