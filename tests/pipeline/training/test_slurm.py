"""Launches under a real SLURM. They run only where this machine is its one node."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

MANUAL = Path(__file__).parents[3] / "docs/scaling.md"
PLAIN = "optimizer=sgd model.dropout=0 batch_tokens=120 trainer.max_steps=12 log_every=3"


def slurm(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=200)


@pytest.fixture(scope="module", autouse=True)
def only_here():
    """A cluster's queue is not ours to fill, and its nodes would not see our files."""
    nodes = set(slurm("sinfo", "-hN", "-o%N").stdout.split()) if shutil.which("sinfo") else None
    if nodes not in ({"localhost"}, {socket.gethostname().partition(".")[0]}):
        pytest.skip("needs a SLURM whose one node is this machine")


@pytest.fixture(scope="module")
def train(heedful, instance_data):
    return ["train", f"data={instance_data}", *heedful.small("bert"), *PLAIN.split()]


@pytest.fixture(scope="module")
def alone(heedful, train, outcome, tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    heedful(*train, f"out={out}")
    return outcome(out)


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("--ntasks=2", ""),
        ("--ntasks=2", "trainer=fsdp"),
        ("--cpus-per-task=2", "trainer.devices=2"),
        ("--ntasks-per-node=1", "trainer.devices=2"),
    ],
)
def test_each_layout_trains_as_one_job(heedful, train, alone, outcome, flags, settings, tmp_path):
    done = slurm("srun", flags, *heedful.program, *train, f"out={tmp_path}", *settings.split())
    assert done.returncode == 0 and done.stderr.count("on 2 x cpu") == 1, done.stderr
    outcome(tmp_path).assert_close(alone)


def test_tasks_that_do_not_match_the_devices_get_the_right_flags(heedful, train, tmp_path):
    done = slurm("srun", "-n2", *heedful.program, *train, f"out={tmp_path}", "trainer.devices=3")
    assert done.returncode == 2 and "--ntasks-per-node=N" in done.stderr


def test_the_manuals_script_saves_at_the_signal_and_goes_on(train, alone, outcome, tmp_path):
    script = re.search(r"```bash\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)[1]
    stop = "_target_=mishaps.SlurmSignal", "step=4", f"marker={tmp_path}/signalled"
    settings = *train, f"out={tmp_path}/run", "workers=1", *(f"+callbacks.x.{x}" for x in stop)
    script = re.sub("heedful train.*", lambda _: f"heedful {shlex.join(settings)}", script)
    (tmp_path / "job.sh").write_text(re.sub(r" --gpus-per-node=\d+", "", script))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    here = "--nodes=1", "--ntasks-per-node=2", "--cpus-per-task=1", f"--export=ALL,PATH={path}"
    log = tmp_path / "log"
    job = slurm(
        "sbatch", "--parsable", *here, f"--output={log}", tmp_path / "job.sh"
    ).stdout.strip()
    try:
        for _ in range(300):
            if not (state := slurm("squeue", "-h", "-o%r", f"--job={job}").stdout.strip()):
                break
            if state == "BeginTime":  # a requeued job would wait for two minutes
                slurm("scontrol", "update", f"JobId={job}", "StartTime=now")
            time.sleep(1)
    finally:
        slurm("scancel", job)
    stopped = re.search(r"Stopped and saved at step (\d+)", log.read_text())
    assert stopped and f"Going on from step {stopped[1]}." in log.read_text(), log.read_text()
    outcome(tmp_path / "run").assert_close(alone)


def test_submitit_trains_on_two_ranks_and_queues_a_saved_run_again(
    heedful, train, alone, outcome, tmp_path
):
    stop = "_target_=mishaps.SlurmSignal", "step=4", f"marker={tmp_path}/signalled", "name=SIGUSR2"
    settings = *train, f"out={tmp_path}/all", *(f"+callbacks.x.{each}" for each in stop)
    launcher = "hydra/launcher=submitit_slurm", "hydra.launcher.tasks_per_node=2", "--multirun"
    named = f"hydra.launcher.name={(name := f'heedful-{os.getpid()}')}"
    sweep = subprocess.Popen(
        [*heedful.program, *settings, *launcher, named], stdout=subprocess.PIPE
    )
    try:
        for _ in range(300):
            job, *state = slurm("squeue", "-h", "-o%i %r", f"--name={name}").stdout.split() or [""]
            if state == ["BeginTime"]:
                slurm("scontrol", "update", f"JobId={job}", "StartTime=now")
            if sweep.poll() is not None:
                break
            time.sleep(1)
    finally:
        sweep.kill()
        slurm("scancel", f"--name={name}")
    log = "".join(file.read_text() for file in tmp_path.glob("all/.submitit/*/*.err"))
    assert sweep.wait() == 0 and log.count("on 2 x cpu") == 2 and "Going on from step" in log, log
    assert json.loads(sweep.stdout.read())["steps"] == 12
    outcome(tmp_path / "all/0").assert_close(alone)


def test_the_manuals_job_goes_from_raw_text_to_a_sweep(heedful, texts, tmp_path):
    script = re.findall(r"```bash\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)[1]
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    smaller = {
        "heedful": shlex.join(heedful.program),
        ":8786": f":{port}",
        "1-64": "1-2",
        "model=bert_base": " ".join([*heedful.small("bert"), "trainer.max_steps=2"]),
        "0.0005,0.001 seed=1,2,3": "0.001 seed=1,2",
        "tasks_per_node=8 hydra.launcher.gpus_per_node=8": "tasks_per_node=2",
        "cpus_per_task=4 hydra.launcher.mem_gb=256": "mem_gb=2",
    }
    for large, small in smaller.items():
        assert large in script
        script = script.replace(large, small)
    (tmp_path / "job.sh").write_text(script)
    (tmp_path / "corpus").mkdir()
    shutil.copy(texts / "documents.txt", tmp_path / "corpus")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    here = f"--chdir={tmp_path}", f"--export=ALL,PATH={path}", "--output=log"
    done = subprocess.run(["sbatch", "--wait", *here, tmp_path / "job.sh"], timeout=600)
    log = (tmp_path / "log").read_text()
    assert done.returncode == 0 and "mean ± sd of 2" in log, log
    assert "tls://" in log and not list(tmp_path.glob(".dask-*"))
    of_runs = [file.read_text() for file in tmp_path.glob("runs/sweep/.submitit/*/*_0_log.err")]
    assert ["on 2 x cpu" in each for each in of_runs] == [True, True]
