"""One run of a sweep, wherever the launcher has taken it. Each is a process of its own."""

import copy
import ctypes
import hashlib
import logging
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from heedful.pipeline.commands.hydra.command_line import CommandLine, parse_value
from heedful.pipeline.commands.hydra.files import escaped
from heedful.pipeline.commands.hydra.internals import Loader
from heedful.pipeline.commands.sweeps.slurm import end_without_result
from heedful.pipeline.training.interrupted import STOP_SIGNALS
from heedful.pipeline.training.settings import Settings
from heedful.preprocessing.errors import InputError

log = logging.getLogger(__name__)

PROGRAM = (sys.executable, "-m", "heedful")
FAILED_TRIALS = ".failed-trials"  # a folder under out=, with an empty file for each
_LONGEST_NAME = 240  # in bytes; file systems take 255
_PR_SET_PDEATHSIG = 1


class Jobs(Loader):
    """Hydra's loader for the runs. They take their paths as typed, which Hydra's own cannot."""

    def __init__(self, line: CommandLine, folder: Path, *, searches: bool, submitted: bool) -> None:
        super().__init__(line.files.path, line.files.dir)
        self.line, self.folder = line, folder
        self.searches, self.submitted = searches, submitted  # as by Optuna, and by submitit

    def line_of(self, chosen: Sequence[str]) -> CommandLine:
        line = self.line.with_overrides(*chosen, "hydra.mode=RUN", "hydra.job.num=0")
        for key in line.literal(Settings):
            if key not in self.line.values:  # from hydra.sweeper.params, and so in Hydra's quotes
                value = parse_value(key, line.values[key])
                line.values[key] = "null" if value is None else str(value)
        return line

    def load_sweep_config(
        self, master_config: DictConfig, sweep_overrides: list[str]
    ) -> DictConfig:
        try:
            line = self.line_of(sweep_overrides)
            config = sweep_config(line.compose(Settings, draft=True), self.folder)
            OmegaConf.copy_cache(master_config, config)  # ${now:...} is the same for all
        except InputError:  # the run will say so, and stop no other
            config = copy.deepcopy(master_config)
        # A search may come back to the same values.
        number = "${hydra.job.num}," if self.searches else ""
        config.hydra.job.override_dirname = number + escaped(_name(sweep_overrides))
        config.hydra.overrides.task = list(map(escaped, sweep_overrides))
        return config

    def run(self, config: DictConfig) -> tuple[int, Path]:
        """Hydra's task function. Gives the exit status, and the run's folder."""
        hydra = HydraConfig.get()
        out = Path(hydra.sweep.dir, hydra.sweep.subdir)
        line = self.line_of(hydra.overrides.task)
        line = line.with_overrides(f"out={out}", f"hydra.job.num={hydra.job.num}")
        try:
            if (mark := self._failure_mark(hydra.job.num, hydra.overrides.task)).exists():
                raise InputError(
                    f"The search has gone on without {out}. To try that again, and the later "
                    f"trials with other values, remove {mark}."
                )
            log.info(f"Running {out}")
            status, signals = _run_process([*PROGRAM, line.verb, *line.arguments])
        finally:
            with suppress(OSError):  # Hydra has made it, and a refused run leaves none
                out.rmdir()
        for number in signals:  # they reach us, or submitit's requeueing, once the run is saved
            signal.raise_signal(number)
        if self.submitted and status and signal.SIGTERM in signals:
            end_without_result(status)
        return status, out

    def give_up(self, number: int, chosen: Sequence[str]) -> None:
        """The values of later trials depend on this failure, so the same command must repeat it."""
        (self.folder / FAILED_TRIALS).mkdir(exist_ok=True)
        self._failure_mark(number, chosen).touch()

    def _failure_mark(self, number: int, chosen: Sequence[str]) -> Path:
        return self.folder / FAILED_TRIALS / f"{number},{_name(chosen)}"


def sweep_config(config: DictConfig, folder: Path) -> DictConfig:
    config.hydra.sweep.dir = escaped(str(folder))
    config.hydra.output_subdir = None  # a run has its own config.yaml
    for name in "hydra_logging", "job_logging":  # Hydra's would write to standard output
        config.hydra[name] = {"root": None}
    return config


def _name(chosen: Sequence[str]) -> str:
    name = ",".join(chosen).replace("/", "_") or "0"
    if len(whole := name.encode()) <= _LONGEST_NAME:
        return name
    start = whole[: _LONGEST_NAME - 9].decode(errors="ignore")
    return f"{start},{hashlib.sha256(whole).hexdigest()[:8]}"


def _run_process(command: list[str]) -> tuple[int, list[int]]:
    """Its exit status as a shell gives it, and the signals that came and were passed on to it."""
    received: list[int] = []
    running: list[subprocess.Popen[bytes]] = []

    def pass_on(number: int, frame: object) -> None:
        received.append(number)
        for process in running:
            process.send_signal(number)

    handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup; the run inherits that
                handlers[number] = signal.signal(number, pass_on)
    try:
        running.append(subprocess.Popen(command, preexec_fn=_ending_with_parent()))
        for early in tuple(received):
            running[0].send_signal(early)
        status = running[0].wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return (128 - status if status < 0 else status), list(dict.fromkeys(received))


def _ending_with_parent() -> Callable[[], object] | None:
    """After a `kill -9` to us, Linux sends the run SIGTERM, so that it saves and ends."""
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
