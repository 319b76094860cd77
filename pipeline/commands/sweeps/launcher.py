"""Between a sweeper and its launcher: the check before jobs are sent, and the results after."""

import json
import logging
import signal
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import yaml
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher

from heedful.pipeline.commands.hydra.command_line import ShowConfig
from heedful.pipeline.commands.hydra.train_settings import settings_and_data
from heedful.pipeline.commands.sweeps.jobs import Jobs
from heedful.pipeline.commands.sweeps.slurm import submitting
from heedful.pipeline.commands.sweeps.table import RunResult
from heedful.pipeline.reports.score_names import is_loss
from heedful.preprocessing.errors import InputError

log = logging.getLogger(__name__)


@dataclass
class ScoringLauncher:
    jobs: Jobs
    maximizes: bool  # of a search
    runs: list[RunResult] = field(default_factory=list)
    monitor: str | None = None
    launcher: Launcher = field(init=False)

    def around(self, launcher: Launcher) -> Self:
        self.launcher = launcher
        return self

    def launch(self, batch: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        if not self.runs:
            self._require_a_run_that_can_start(batch)
        for number, run in enumerate(self.runs):
            if run.status and self.jobs.searches:
                self.jobs.give_up(number, run.chosen)
        with submitting() if self.jobs.submitted else nullcontext():
            returns = self.launcher.launch(batch, initial_job_idx=initial_job_idx)
        for chosen, returned in zip(batch, returns, strict=True):
            self._collect(tuple(chosen), returned)
        return returns

    def _collect(self, chosen: tuple[str, ...], returned: JobReturn) -> None:
        """Put in `returned` what the sweeper wants. In a grid, a failed run stops no other."""
        returned.status = JobStatus.COMPLETED
        outcome, returned.return_value = returned.return_value, None
        if isinstance(outcome, Exception):  # the job was killed, or timed out once too often
            log.warning(str(outcome))
            outcome = 1, None
        status, folder = outcome
        if status == 128 + signal.SIGPIPE:  # it has finished, and nobody reads its scores
            status = 0
        self.runs.append(run := RunResult(chosen, status, {}))
        if status:
            failure = f"The run with {' '.join(chosen) or 'these settings'} has status {status}."
            if self.jobs.submitted:
                log.warning(f"{failure} Its log is under {self.jobs.folder / '.submitit'}.")
            if self.jobs.searches:
                advice = "hydra.sweeper.max_failure_rate=1 lets Optuna go on after such runs."
                returned.status, returned.overrides = JobStatus.FAILED, list(chosen)
                returned.return_value = InputError(f"{failure} {advice}")
            return
        with suppress(FileNotFoundError):  # on all ranks but the first, it may be yet to come
            run.metrics.update(json.loads((folder / "metrics.json").read_bytes()))
        if self.jobs.submitted:  # the job's own output has gone to its log
            with suppress(OSError):
                print(json.dumps(run.metrics), flush=True)
        if self.jobs.searches:
            returned.return_value = self._objective(run, folder)

    def _objective(self, run: RunResult, folder: Path) -> float:
        """By what the first run monitors, since a stored search may have another default."""
        config = yaml.safe_load((folder / "config.yaml").read_bytes())
        monitor = self.monitor = self.monitor or config.get("monitor")
        name = str(monitor) if monitor in run.metrics else "train_loss"  # with no validation data
        score = float(run.metrics[name])
        return -score if is_loss(name) == self.maximizes else score

    def _require_a_run_that_can_start(self, batch: Sequence[Sequence[str]]) -> None:
        """A mistake that all runs share gets one message, and no job. Also answers `--cfg job`."""
        shown, errors = [], []
        for chosen in batch:
            try:
                settings_and_data(self.jobs.line_of(chosen))
                return
            except ShowConfig as settings:
                shown.append(str(settings))
            except InputError as error:
                errors.append(error)
        raise errors[0] if errors else ShowConfig("".join(shown))
