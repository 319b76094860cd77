"""Timing programs from outside, by the moments at which they print their marks (Linux).

Without a GPU that is processor time, on one thread in fp32. With one it is the clock's, in bf16.
"""

import os
import re
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
import yaml
from torch.utils.flop_counter import FlopCounterMode

HERE = Path(__file__).parent
MARK = re.compile(r"^mark (?P<work>\d+)")
ON_GPU = torch.cuda.is_available()
WARM_UP = 10 if ON_GPU else 2  # steps; the heap still grows in the first with an optimizer state
PEAK_SIZE = 8_192 if ON_GPU else 2_048  # of the square matmul that shows the device's speed
THREADS = {} if ON_GPU else {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
RECORDED = ["cuda_graphs=true"] if ON_GPU else []  # the default, but for our marking callback
# What `heedful` sets for itself, so the peers get it too.
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(2**31 - 1), "MALLOC_MMAP_THRESHOLD_": str(2**30)}


class Side(NamedTuple):
    command: list[Any]
    mark: re.Pattern[str] = MARK  # a line that the program prints after each step
    work: Callable[[re.Match[str]], float] = lambda mark: int(mark["work"])  # done in that step
    marks: int | None = None  # after so many it is stopped, since nothing later is timed
    checkout: Path | None = None  # of another heedful, to run in place of the installed one


class Timing(NamedTuple):
    speed: float  # work in a second
    start_seconds: float  # up to the end of the warm-up, so with imports and compiling
    megabytes: float  # the peak, up to the last mark


def heedful(*arguments: Any) -> list[Any]:
    return [sys.executable, "-m", "heedful", *arguments]


def training(data: Path, out: Path, steps: int, *settings: str, warm_up: int = WARM_UP) -> Side:
    run = f"data={data}", f"out={out}", "overwrite=true", f"trainer.max_steps={steps}"
    marking = "+callbacks.m._target_=marking.Marking", f"+callbacks.m.warm_up={warm_up}"
    seldom = "log_every=50", f"validate_every={steps}"  # as in any run of real length
    precision = f"trainer.precision={'bf16-mixed' if ON_GPU else '32-true'}"
    command = heedful("train", *run, precision, "trainer.devices=1", *marking, *seldom)
    return Side([*command, *settings], marks=steps)


def our_sides(options: Namespace, data: Path, *settings: str) -> dict[str, Side]:
    """With the default optimizer, and the further sides that the options ask for."""
    ours = training(data, options.work / "run", options.steps, *settings, *RECORDED, *options.set)
    sides = {"heedful": ours}
    if options.adamw:
        sides["heedful_adamw"] = ours._replace(command=[*ours.command, "optimizer=adamw"])
    if options.earlier:
        earlier = training(data, options.work / "earlier", options.steps, *settings)
        sides["earlier"] = earlier._replace(checkout=options.earlier)
    return sides


def torch_peer(batches: Path, network: str, *options: str) -> Side:
    return Side([sys.executable, HERE / "torch_peers.py", batches, network, *options])


def start(command: list[Any], checkout: Path | None = None) -> subprocess.Popen[str]:
    path = os.pathsep.join(str(each) for each in (checkout, HERE, os.getenv("PYTHONPATH")) if each)
    return subprocess.Popen(
        list(map(str, command)),
        env=os.environ | THREADS | ALLOCATOR | {"PYTHONPATH": path},
        cwd=HERE,  # `python -m` would prefer a checkout in the present folder
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )


def run(command: list[Any]) -> str:
    process = start(command)
    output = process.communicate()[0]
    if process.returncode:
        raise SystemExit(output)
    return output


def prepare(out: Path, *settings: str) -> None:
    if not out.exists():
        run(heedful("prepare", *settings, f"out={out}"))


def timed(side: Side, warm_up: int) -> Timing:
    began, process = time.perf_counter(), start(side.command, side.checkout)
    lines, seconds, work, megabytes = [], [], [], 0.0
    for line in process.stdout:
        lines.append(line)
        if mark := side.mark.search(line):
            seconds.append(
                time.perf_counter() - began if ON_GPU else processor_seconds(process.pid)
            )
            work.append(side.work(mark))
            megabytes = max(megabytes, peak_megabytes(process.pid))
            if len(seconds) == side.marks:
                process.kill()
                break
    if (process.wait() and len(seconds) != side.marks) or len(seconds) <= warm_up:
        raise SystemExit("".join(lines))
    first = seconds[warm_up - 1]
    return Timing(sum(work[warm_up:]) / (seconds[-1] - first), first, megabytes)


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
            statistics.median, zip(*(each[name] for each in timings), strict=True)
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


def flops_utilisation(tokens_per_second: float, prepared: Path, run: Path) -> dict[str, float]:
    """The matmuls of our step, as torch counts them on a CPU, against one large matmul's speed."""
    from heedful import lightning_modules

    model = yaml.safe_load((run / "config.yaml").read_text())["model"]
    module, data = lightning_modules(prepared, model=model, batch_tokens=512)
    records = data.plan.records(0)
    in_place = dict.fromkeys([torch.ops.aten.addmm_, torch.ops.aten.baddbmm_], matmul_flops)
    with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        module.losses(data.train.train_batch(records, 0))[0].sum().backward()
    flops = tokens_per_second * counter.get_total_flops() / data.plan.lengths[records].sum()
    peak = peak_flops()
    return {"peak_gflops": round(peak / 1e9), "flops_utilisation": round(float(flops / peak), 2)}


def matmul_flops(_: torch.Size, left: torch.Size, right: torch.Size, **__: Any) -> int:
    return 2 * left.numel() * right[-1]


@cache
def peak_flops() -> float:
    size, seconds = PEAK_SIZE, []
    where = {"device": "cuda", "dtype": torch.bfloat16} if ON_GPU else {}
    a, b, out = torch.rand(3, size, size, **where)
    clock = time.perf_counter if ON_GPU else time.process_time
    for _ in range(20):
        began = clock()
        torch.mm(a, b, out=out)[0, 0].item()
        seconds.append(clock() - began)
    return 2 * size**3 / min(seconds)
