"""All that waits for a GPU, within a time limit: its figures, and its tests.

    python benchmarks/gpu.py DATA WORK [--minutes 9.5] [options of benchmarks/speed]

DATA holds multi30k/, wikipedia-en/ and sst2/, and WORK is a scratch folder. Each row prints one
JSON object as it ends. One that fails or overruns stops no other, and makes the exit status 1. It
needs no network. Without a GPU the rows run at small sizes, whose figures show only that they work.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch

HERE = Path(__file__).resolve().parent
# The most telling first, since time may run out. Each has the most of it that it may take.
ROWS = {
    "graphs_transformer_tiny": 0.15,
    "graphs_gru": 0.15,
    "train_transformer_tiny": 0.2,
    "bert_base_128": 0.5,
    "half_precision": 0.2,
    "search": 0.15,
    "tests": 0.5,
}
OTHER_SHARE = 0.3


def attempt(name: str, command: list[object], seconds: float) -> bool:
    began, figures = time.perf_counter(), {"failed": "no time was left"}
    if seconds > 0:
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            start_new_session=True,
        )
        try:
            output = process.communicate(timeout=seconds)[0].strip()
            last = output.rpartition("\n")[2]
            figures = json.loads(last) if last.startswith('{"row"') else {"result": last}
            if process.returncode:
                figures = {"failed": output[-2_500:]}
        except subprocess.TimeoutExpired:
            figures = {"failed": f"it was stopped after {seconds:.0f} seconds"}
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    took = round(time.perf_counter() - began)
    print(json.dumps({"row": name, "row_seconds": took} | figures), flush=True)
    return "failed" not in figures


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--minutes", type=float, default=9.5)
    parser.add_argument(
        "--rows", nargs="+", default=[*ROWS], help="tests, or any of benchmarks/speed"
    )
    options, further = parser.parse_known_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    deadline, on_gpu = time.perf_counter() + 60 * options.minutes, torch.cuda.is_available()
    device = torch.cuda.get_device_name() if on_gpu else "no GPU, so the sizes are small"
    print(json.dumps({"device": device, "torch": torch.__version__}), flush=True)
    speed = [HERE / "speed", options.data, options.work]
    settings = ["--rounds", 1, "--compile" if on_gpu else "--small", *further]
    files = HERE.parent.glob("tests/**/test_*.py")  # the others may import what is not installed
    files = [file for file in files if "mark.cuda" in file.read_text("utf-8")]
    tests = ["-m", "pytest", "-q", "-m", "cuda", "-p", "no:cacheprovider", *files]
    passed = []
    for row in options.rows:
        command = tests if row == "tests" else [*speed, row, *settings]
        most = 60 * options.minutes * ROWS.get(row, OTHER_SHARE)
        seconds = min(deadline - time.perf_counter(), most)
        passed.append(attempt(row, [sys.executable, *command], seconds))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
