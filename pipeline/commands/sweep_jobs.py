"""One run of a sweep, wherever the launcher has taken it. Each is a process of its own."""

import copy
import hashlib
import logging
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from heedful.pipeline.commands.config import CommandLine, parse_value
from heedful.pipeline.commands.config_files import escaped
from heedful.pipeline.training.interrupted import STOP_SIGNALS
from heedful.pipeline.training.settings import Settings
from heedful.preprocessing.errors import InputError

log = logging.getLogger(__name__)

PROGRAM = (sys.executable, "-m", "heedful")
_LONGEST_NAME = 240  # in bytes; file systems take 255


class Jobs(ConfigLoaderImpl):
    """Hydra's loader for the runs. They take their paths as typed, which Hydra's own cannot."""

    def __init__(self, line: CommandLine, folder: Path, *, numbered: bool) -> None:
        super().__init__(line.files.search_path)
        self.line, self.folder, self.numbered = line, folder, numbered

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
            config = sweep_config(line.outline(line.literal(Settings)), self.folder)
            OmegaConf.copy_cache(master_config, config)  # ${now:...} is the same for all
        except InputError:  # the run will say so, and stop no other
            config = copy.deepcopy(master_config)
        number = "${hydra.job.num}," * self.numbered  # a search may come back to the same values
        config.hydra.job.override_dirname = number + escaped(_name(sweep_overrides))
        config.hydra.overrides.task = list(map(escaped, sweep_overrides))
        return config

    def run(self, config: DictConfig) -> int:
        """Hydra's task function. Gives the exit status."""
        hydra = HydraConfig.get()
        out = Path(hydra.sweep.dir, hydra.sweep.subdir)
        log.info(f"Running {out}")
        line = self.line_of(hydra.overrides.task)
        line = line.with_overrides(f"out={out}", f"hydra.job.num={hydra.job.num}")
        try:
            return abs(_status_of([*PROGRAM, line.verb, *line.arguments]))
        finally:
            with suppress(OSError):  # Hydra has made it, and a refused run leaves none
                out.rmdir()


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


def _status_of(command: list[str]) -> int:
    """A signal stops the run first. It reaches us, or submitit's requeueing, once that is saved."""
    received: list[int] = []
    running: list[subprocess.Popen[bytes]] = []

    def pass_on(number: int, frame: object) -> None:
        received.append(number)
        for process in running:
            process.send_signal(number)

    handled = STOP_SIGNALS * (threading.current_thread() is threading.main_thread())
    handlers = {number: signal.signal(number, pass_on) for number in handled}
    try:
        running.append(subprocess.Popen(command))
        for early in tuple(received):
            running[0].send_signal(early)
        status = running[0].wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    for each in dict.fromkeys(received):
        signal.raise_signal(each)
    return status
