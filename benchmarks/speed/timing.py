"""Timing programs from outside, by the processor time at which they print their marks (Linux)."""

import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from pytorch_lightning import Callback
from torch.utils.flop_counter import FlopCounterMode

from heedful import lightning_modules

HERE = Path(__file__).parent
MARK = re.compile(r"^mark (?P<work>\d+)")
WARM_UP = 2  # steps; the heap still grows in the second, the first with an optimizer state
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
# What `heedful` sets for itself, so the peers get it too.
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(2**31 - 1), "MALLOC_MMAP_THRESHOLD_": str(2**30)}


class Side(NamedTuple):
    command: list[Any]
    mark: re.Pattern[str] = MARK  # a line that the program prints after each step
    work: Callable[[re.Match[str]], float] = lambda mark: int(mark["work"])  # done in that step


class Timing(NamedTuple):
    speed: float  # work in a second
    start_seconds: float  # up to the end of the warm-up, so with imports and compiling
    megabytes: float  # the peak, up to the last mark
    marks: list[float]  # the seconds up to each


class Marking(Callback):
    """Makes `heedful train` print a mark for each step."""

    step = 0

    def on_train_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        if trainer.global_step > self.step:
            data = trainer.datamodule
            print(f"mark {data.plan.lengths[data.records(self.step)].sum()}", flush=True)
            self.step = trainer.global_step


def heedful(*arguments: Any) -> list[Any]:
    return [sys.executable, "-m", "heedful", *arguments]


def training(data: Path, out: Path, steps: int | None, *settings: str) -> Side:
    run = f"data={data}", f"out={out}", "overwrite=true", f"trainer.max_steps={steps or 'null'}"
    marking = "+callbacks.marking._target_=timing.Marking"
    rows = "log_every=50"  # as in any run of real length
    return Side(heedful("train", *run, "trainer.precision=32-true", marking, rows, *settings))


def start(command: list[Any]) -> subprocess.Popen[str]:
    path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        list(map(str, command)),
        env=os.environ | ONE_THREAD | ALLOCATOR | {"PYTHONPATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )


def run(command: list[Any]) -> None:
    process = start(command)
    output = process.communicate()[0]
    if process.returncode:
        raise SystemExit(output)


def timed(side: Side, warm_up: int) -> Timing:
    process, lines, seconds, work, megabytes = start(side.command), [], [], [], 0.0
    for line in process.stdout:
        lines.append(line)
        if mark := side.mark.search(line):
            seconds.append(processor_seconds(process.pid))
            work.append(side.work(mark))
            megabytes = max(megabytes, peak_megabytes(process.pid))
    if process.wait() or len(seconds) <= warm_up:
        raise SystemExit("".join(lines))
    first = seconds[warm_up - 1]
    return Timing(sum(work[warm_up:]) / (seconds[-1] - first), first, megabytes, seconds)


def processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(pid: int) -> float:
    """Not `ru_maxrss`, which a child inherits. A process that has ended gives 0."""
    peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(peak[1]) / 1024 if peak else 0


def compare(sides: dict[str, Side], rounds: int, warm_up: int) -> dict[str, dict[str, Any]]:
    """Each side's medians, and how many times faster the first side was in the same round."""
    timings = [{name: timed(side, warm_up) for name, side in sides.items()} for _ in range(rounds)]
    ours, figures = next(iter(sides)), {}
    for name in sides:
        speed, start_seconds, megabytes = map(
            statistics.median, zip(*(each[name][:3] for each in timings), strict=True)
        )
        figures[name] = {
            "per_second": round(speed),
            "start_seconds": round(start_seconds),
            "megabytes": round(megabytes),
        }
        if name != ours:
            ratios = sorted(round(each[ours].speed / each[name].speed, 2) for each in timings)
            figures[name] |= {"ratio": statistics.median(ratios), "range": [ratios[0], ratios[-1]]}
    return figures


def share_of_peak(tokens_per_second: float, prepared: Path, run: Path) -> dict[str, float]:
    """The products of our step, as torch counts them, against the rate of one large product."""
    module, data = lightning_modules(prepared, init=run, batch_tokens=1_024, dropout=0.1)
    records = data.plan.records(0)
    in_place = dict.fromkeys([torch.ops.aten.addmm_, torch.ops.aten.baddbmm_], product_flops)
    with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        module.losses(data.train.train_batch(records, 0))[0].sum().backward()
    flops = tokens_per_second * counter.get_total_flops() / data.plan.lengths[records].sum()
    peak = peak_flops()
    return {"peak_gflops": round(peak / 1e9), "share_of_peak": round(float(flops / peak), 2)}


def product_flops(_: torch.Size, left: torch.Size, right: torch.Size, **__: Any) -> int:
    return 2 * left.numel() * right[-1]


@cache
def peak_flops() -> float:
    size, seconds = 2_048, []
    a, b, out = torch.rand(3, size, size)
    for _ in range(40):
        began = time.process_time()
        torch.mm(a, b, out=out)
        seconds.append(time.process_time() - began)
    return 2 * size**3 / min(seconds)
