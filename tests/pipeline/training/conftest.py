import csv
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

HERE = Path(__file__).parent
os.environ["PYTHONPATH"] = os.pathsep.join([str(HERE), *filter(None, [os.getenv("PYTHONPATH")])])
sys.path.append(str(HERE))  # for mishaps.py, whose callbacks the commands name


class Outcome:
    """What a run left, without its timings."""

    def __init__(self, run):
        checkpoint = torch.load(run / "checkpoints/last.ckpt", weights_only=True)
        self.step = checkpoint["global_step"]
        self.weights = checkpoint["state_dict"]
        self.model = load_file(run / "model/model.safetensors")
        timings = ("seconds", "train_seconds", "tokens_per_second")
        rows = csv.DictReader((run / "metrics.csv").read_text().splitlines())
        self.rows = [{k: float(v) for k, v in r.items() if v and k not in timings} for r in rows]
        metrics = json.loads((run / "metrics.json").read_text())
        self.metrics = {key: value for key, value in metrics.items() if key not in timings}

    def assert_identical(self, other):
        assert (self.rows, self.metrics) == (other.rows, other.metrics)
        pair = [(each.weights, each.model) for each in (self, other)]
        torch.testing.assert_close(*pair, atol=0, rtol=0)

    def assert_close(self, other, atol=1e-4):
        pair = [(each.weights, each.model) for each in (self, other)]
        torch.testing.assert_close(*pair, atol=atol, rtol=0)
        assert self.rows == [pytest.approx(row, abs=1e-3, rel=1e-5) for row in other.rows]


class Torchrun:
    def __init__(self, python):
        self.python = python

    def command(self, ranks, *options):
        launcher = [self.python, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            port = unused.getsockname()[1]
        return [*launcher, "--master-addr=127.0.0.1", f"--master-port={port}", *options]

    def in_turn(self, ranks, commands):
        """The exit statuses of several commands, which share one start of the processes."""
        program = [HERE / "in_turn.py", json.dumps([list(map(str, each)) for each in commands])]
        done = subprocess.run(
            self.command(ranks, *program), capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stderr[-6000:]
        lines = [line for line in done.stdout.splitlines() if line.startswith("statuses ")]
        assert len(lines) == ranks and len(set(lines)) == 1, done.stdout + done.stderr[-6000:]
        return json.loads(lines[0].removeprefix("statuses "))


@pytest.fixture(scope="session")
def outcome():
    return Outcome


@pytest.fixture(scope="session")
def torchrun(forked_python):
    return Torchrun(forked_python)
