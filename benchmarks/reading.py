"""What one rank reads from the disk for its batches, when none of the corpus is in memory.

    python benchmarks/reading.py DATA WORK [--gigabytes 1] [--ranks 1 8]

The records of the prepared folder DATA are repeated into a file of that size in WORK, which must be
on a disk. It needs Linux. `shuffle=runs` is measured over an epoch. `shuffle=records` is measured
on single steps with the cache emptied, as it would be on a corpus far larger than memory.
"""

import argparse
import gc
import json
import mmap
import os
import resource
import tempfile
from pathlib import Path

import numpy as np

import heedful
from heedful.pipeline.ops.filler import NO_FILLER
from heedful.pipeline.training.data.batch_plan import BatchPlan
from heedful.pipeline.training.data.loaders import _MicroBatches
from heedful.pipeline.training.data.plan_in_runs import PlanInRuns
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.split import RECORDS_FILE, Split, SplitWriter

BATCH_TOKENS = 32_768
COLD_STEPS = 3


def repeated(split: Split, path: Path, size: float) -> int:
    writer, ends = SplitWriter(path, split.schema), np.cumsum(list(map(len, split.batches)))
    for _ in range(round(size / (split.path / RECORDS_FILE).stat().st_size)):
        for batch, lengths in zip(split.batches, np.split(split.lengths, ends), strict=False):
            writer.write(dict(zip(batch.schema.names, batch.columns, strict=True)), lengths)
    writer.close()
    return (path / RECORDS_FILE).stat().st_size


def counters() -> np.ndarray:
    """Waits for a page, and bytes read from the disk."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return np.array([usage.ru_majflt, 512 * usage.ru_inblock])


def forget(file: Path) -> None:
    with file.open("rb") as opened:
        os.fsync(opened.fileno())
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(task, data: PreparedFolder, path: Path, kind: type[BatchPlan], ranks: int) -> dict:
    gc.collect()  # pages that an earlier split has mapped would stay
    split = Split(path)
    plan = kind(split.lengths, BATCH_TOKENS, 0)
    forget(path / RECORDS_FILE)
    before = counters()
    if plan.in_runs:
        split.read_only_on_demand()
    assert split.batches
    at_start, used = counters() - before, 0
    steps = plan.steps_per_epoch if plan.in_runs else COLD_STEPS
    batches = _MicroBatches(
        examples=task.examples(data, split, 0),
        plan=plan,
        rank=ranks // 2,
        ranks=ranks,
        accumulation=1,
        filler=NO_FILLER,
    )
    for step in range(steps):
        if not plan.in_runs:
            split._mapping.madvise(mmap.MADV_DONTNEED)
            forget(path / RECORDS_FILE)
        before = counters()
        batches[step]
        used += counters() - before
    faults, read = used / steps
    needed = (path / RECORDS_FILE).stat().st_size / plan.steps_per_epoch / ranks
    return {
        "major_faults_a_step": round(faults, 1),
        "megabytes_a_step": round(read / 1e6, 3),
        "times_what_it_trains_on": round(read / needed, 2),
        "megabytes_at_start": round(at_start[1] / 1e6, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--gigabytes", type=float, default=1)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 8])
    given = parser.parse_args()
    prepared, (task, _) = PreparedFolder.open(given.data), heedful.lightning_modules(given.data)
    with tempfile.TemporaryDirectory(dir=given.work) as folder:
        path = Path(folder, "train")
        print(json.dumps({"bytes": repeated(prepared.train, path, 1e9 * given.gigabytes)}))
        for ranks in given.ranks:
            for name, kind in {"records": BatchPlan, "runs": PlanInRuns}.items():
                figures = measure(task, prepared, path, kind, ranks)
                print(json.dumps({"shuffle": name, "ranks": ranks, **figures}), flush=True)


if __name__ == "__main__":
    main()
