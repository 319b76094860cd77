"""Training on several CPU ranks: its speed, and what random kills do to its result.

    python benchmarks/scaling.py DATA speed kills

DATA is a prepared pretraining folder. Every rank gets one thread.
"""

import argparse
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}
STEPS = {8_192: 11, 32_768: 6}  # by the tokens in each; the first three are not timed
TIMED, ROUNDS = "model=bert_mini", 3
KILLS = {1: 25, 2: 25}  # by the number of ranks
LATEST_KILL = 1.5  # seconds after the first new step
# A save at every step, so that many kills fall into one. Dropout, Muon and averaging are on.
KILLED = "model=bert_tiny model.dropout=0.1 batch_tokens=512 checkpoint_every=1 log_every=1"
KILLED += " trainer.max_steps=200 validate_every=40"


def start(data: Path, out: Path, ranks: int, settings: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "heedful", "train", f"data={data}", f"out={out}"]
    command += ["trainer.accelerator=cpu", f"trainer.devices={ranks}", *settings.split()]
    return subprocess.Popen(command, env=ONE_THREAD, stdout=sys.stderr, start_new_session=True)


def train(data: Path, out: Path, ranks: int, settings: str) -> dict:
    if start(data, out, ranks, settings).wait():
        raise SystemExit(f"The run in {out} failed.")
    return json.loads((out / "metrics.json").read_text(encoding="utf-8"))


def speed(data: Path, work: Path) -> dict:
    """Tokens a second of one rank and of two, for a small step and for the BERT paper's."""
    results = {}
    for tokens, steps in STEPS.items():
        settings = f"{TIMED} batch_tokens={tokens} trainer.max_steps={steps}"
        settings += " +trainer.limit_val_batches=0 overwrite=true"
        rounds = [
            [train(data, work, ranks, settings)["tokens_per_second"] for ranks in (1, 2)]
            for _ in range(ROUNDS)
        ]
        ratio = statistics.median(two / one for one, two in rounds)
        results[tokens] = {"rounds": rounds, "ratio": ratio}
    return results


def result_of(run: Path) -> tuple[dict, bytes, list]:
    """The last weights, the saved model, and the logged steps, rates and losses."""
    rows = (run / "metrics.csv").read_text(encoding="utf-8").splitlines()
    checkpoint = torch.load(run / "checkpoints/last.ckpt", weights_only=True)
    weights = {name: each.numpy().tobytes() for name, each in checkpoint["state_dict"].items()}
    return weights, (run / "model/model.safetensors").read_bytes(), [r.split(",")[:4] for r in rows]


def kill_at_random(process: subprocess.Popen[bytes], run: Path, chance: random.Random) -> bool:
    """One kill in five comes during start-up, and the others soon after the first new step."""
    started, log = time.time(), run / "metrics.csv"
    if chance.random() < 0.2:
        time.sleep(chance.uniform(0, 8))
    else:
        while process.poll() is None and not (log.exists() and log.stat().st_mtime > started):
            time.sleep(0.01)
        time.sleep(chance.uniform(0, LATEST_KILL))
    if process.poll() is not None:
        return False
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    return True


def kills(data: Path, work: Path) -> dict:
    chance, results = random.Random(0), {}
    for ranks, count in KILLS.items():
        train(data, work / f"unbroken-{ranks}", ranks, KILLED)
        expected, killed, in_a_save, equal = result_of(work / f"unbroken-{ranks}"), 0, 0, []
        while killed < count:
            run = work / f"killed-{ranks}-{len(equal)}"
            while killed < count:
                process = start(data, run, ranks, KILLED)
                if not kill_at_random(process, run, chance):
                    if process.returncode:
                        raise SystemExit(f"The run in {run} did not go on after a kill.")
                    break
                killed += 1
                in_a_save += any(run.glob("checkpoints/.*.partial"))
            train(data, run, ranks, KILLED)
            equal.append(result_of(run) == expected)
        results[ranks] = {"kills": killed, "with_a_half_written_save": in_a_save, "equal": equal}
    return results


def main() -> None:
    parts = {"speed": speed, "kills": kills}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    given = parser.parse_args()
    for part in given.parts:
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps({part: parts[part](given.data, Path(folder))}), flush=True)


if __name__ == "__main__":
    main()
