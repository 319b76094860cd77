"""How `prepare` scales with its workers.

    python benchmarks/prepare_shards.py DATA WORK

DATA is as for prepare_speed.py. WORK keeps the varied copies and their vocabularies for the next
time, and needs room for 8 times the text. Each configuration runs once through the command line,
with a given vocabulary, so use a quiet machine. Linux only: times and memory are read from /proc.
"""

import argparse
import itertools
import logging
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from distributed import LocalCluster
from prepare_speed import copies, documents_of, pair_lines

from heedful.preprocessing.storage.prepared import PreparedFolder

PARAGRAPHS_IN_A_DOCUMENT = 3  # short ones, so that the memory for each can be told from noise
ROWS = (
    "Two workers against one",
    "Dask with two workers against two local ones",
    "The coordinator's share of all CPU time",
    "The coordinator's bytes for each record",
)


class Run(NamedTuple):
    seconds: float
    own_cpu: float
    workers_cpu: float
    peak_bytes: int  # resident, in the coordinator
    usual_bytes: float


def run(settings: Iterable[str], out: Path) -> Run:
    shutil.rmtree(out, ignore_errors=True)
    os.sync()  # or this run would wait for what the last one wrote
    command = [sys.executable, "-m", "heedful", "prepare", *settings, f"out={out}"]
    environment = os.environ | {"TOKENIZERS_PARALLELISM": "false"}  # a process is one core
    start, peak, resident = time.perf_counter(), 0, []
    with subprocess.Popen(
        command, cwd=out.parent, env=environment, stdout=subprocess.DEVNULL
    ) as job:
        while not os.waitid(os.P_PID, job.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            status = Path(f"/proc/{job.pid}/status").read_text()
            if found := re.search(r"VmHWM:\s*(\d+) kB\nVmRSS:\s*(\d+)", status):
                peak = 1024 * int(found[1])
                resident.append(1024 * int(found[2]))
            time.sleep(0.05)
        seconds = time.perf_counter() - start
        ticks = Path(f"/proc/{job.pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    if job.returncode:
        raise SystemExit(f"{' '.join(command)} failed with status {job.returncode}.")
    own, workers = (sum(map(int, x)) / os.sysconf("SC_CLK_TCK") for x in (ticks[:2], ticks[2:]))
    return Run(seconds, own, workers, peak, statistics.median(resident[len(resident) // 2 :]))


def documents(data: Path, megabytes: float) -> Iterator[str]:
    articles = (text.split("\n") for text in documents_of(data / "wikipedia-en"))
    step = PARAGRAPHS_IN_A_DOCUMENT
    texts = ["\n".join(x[at : at + step]) for x in articles for at in range(0, len(x), step)]
    size = 0
    for text in copies(texts):
        if size >= megabytes * 1e6:
            return
        size += len(text.encode()) + 2
        yield f"{text}\n\n"


def kept(path: Path, lines: Iterable[str]) -> Path:
    if not path.exists():
        with path.with_suffix(".partial").open("w", encoding="utf-8") as file:
            file.writelines(lines)
        path.with_suffix(".partial").rename(path)
    return path


def measure(task: str, small: Path, large: Path) -> list[str]:
    """A column of the table."""
    out, vocabulary = small.with_name("out"), small.with_suffix(".vocabulary")
    if not vocabulary.exists():
        size = "vocab_size=30522" if task == "pretraining" else "vocab_size=16000"
        run([f"task={task}", f"input={small}", size], vocabulary)

    def timed(corpus: Path, engine: str) -> Run:
        given = f"task={task}", f"input={corpus}", f"vocabulary={vocabulary}/tokenizer.json"
        cost = run([*given, engine], out)
        print(
            f"{corpus.name} {engine}: {cost.seconds:.1f} s; CPU "
            f"{cost.own_cpu:.1f} s and its workers' {cost.workers_cpu:.1f} s; "
            f"{cost.peak_bytes / 1e6:.0f} MB",
            flush=True,
        )
        return cost

    resting = timed(small, "workers=2").usual_bytes
    two = timed(large, "workers=2")
    records = PreparedFolder.open(out).report["rows_read"]
    one = timed(large, "workers=1")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=2, threads_per_worker=1, silence_logs=logging.ERROR, **loopback
    ) as c:
        dask = timed(large, f"scheduler={c.scheduler_address}")
    shutil.rmtree(out)
    return [
        f"{one.seconds / two.seconds:.2f}",
        f"{two.seconds / dask.seconds:.2f}",
        f"{two.own_cpu / (two.own_cpu + two.workers_cpu):.1%}",
        f"{(two.peak_bytes - resting) / records:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=lambda path: Path(path).absolute())
    parser.add_argument("--megabytes", type=float, default=1_000, help="of text, or 0 for none")
    parser.add_argument("--pairs", type=int, default=5_000_000, help="or 0 for none")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    columns = {}
    if size := given.megabytes:
        sizes = min(12, size / 2), size
        inputs = (kept(given.work / f"text-{n:g}.txt", documents(given.data, n)) for n in sizes)
        columns[f"{size:,g} MB"] = measure("pretraining", *inputs)
    if size := given.pairs:
        inputs = (
            kept(given.work / f"pairs-{n}.tsv", itertools.islice(pair_lines(given.data), n))
            for n in (min(100_000, size // 2), size)
        )
        columns[f"{size:,} pairs"] = measure("translation", *inputs)
    header = ["", *columns]
    for row in (
        header,
        ["---"] * len(header),
        *zip(ROWS, *columns.values(), strict=True),
    ):
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
