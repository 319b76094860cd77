"""Between a sweeper and its launcher: the check before jobs are sent, and the results after."""

import json
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from omegaconf import OmegaConf

from heedful.pipeline.commands.config import ShowConfig
from heedful.pipeline.commands.sweep_jobs import Jobs
from heedful.pipeline.commands.sweep_table import Result
from heedful.pipeline.commands.train_settings import settings_and_data
from heedful.preprocessing.errors import InputError

log = logging.getLogger(__name__)


@dataclass
class Launches:
    jobs: Jobs
    maximizes: bool | None  # None where the sweeper wants no score
    runs: list[Result] = field(default_factory=list)
    launcher: Launcher = field(init=False)

    def launch(self, batch: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        if not self.runs:
            self._require_a_run_that_can_start(batch)
        submitted = "submitit" in type(self.launcher).__module__
        with _submitting() if submitted else nullcontext():
            returns = self.launcher.launch(batch, initial_job_idx=initial_job_idx)
        for chosen, returned in zip(batch, returns, strict=True):
            assert returned.hydra_cfg is not None
            runtime: Any = OmegaConf.to_container(returned.hydra_cfg.hydra.runtime)  # unresolved
            folder = Path(runtime["output_dir"])
            run = Result(tuple(chosen), _status(returned), {})
            with suppress(FileNotFoundError):  # on all ranks but the first, it may be yet to come
                if not run.status:
                    run.metrics.update(json.loads((folder / "metrics.json").read_bytes()))
            self.runs.append(run)
            failure = f"The run in {folder} ended with status {run.status}."
            if submitted and run.status:
                log.warning(f"{failure} Its log is under {self.jobs.folder / '.submitit'}.")
            elif submitted:  # the job's own output has gone to its log
                print(json.dumps(run.metrics), flush=True)
            if self.maximizes is not None and run.status:
                advice = "hydra.sweeper.max_failure_rate=1 lets Optuna go on after such runs."
                returned.status = JobStatus.FAILED
                returned.return_value = InputError(f"{failure} {advice}")
            else:  # so in a grid a failed run stops no other
                returned.status = JobStatus.COMPLETED
                returned.return_value = self._score(run.metrics, folder)
        return returns

    def _score(self, metrics: dict[str, Any], folder: Path) -> float | None:
        if self.maximizes is None:
            return None
        monitor = yaml.safe_load((folder / "config.yaml").read_bytes()).get("monitor")
        name = monitor if monitor in metrics else "train_loss"  # with no validation data
        return float(metrics[name]) * (-1 if name.endswith("loss") == self.maximizes else 1)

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


def _status(returned: JobReturn) -> int:
    if returned.status == JobStatus.COMPLETED:
        return int(returned.return_value)
    log.warning(str(returned._return_value))  # as when submitit gives up on a job that timed out
    return 1


@contextmanager
def _submitting() -> Iterator[None]:
    """Jobs that a job submits would inherit its variables, such as its count of tasks."""
    in_a_job = "SLURM_JOB_ID" in os.environ
    names = [name for name in os.environ if name.startswith("SLURM_") and "_CONF" not in name]
    hidden = {name: os.environ.pop(name) for name in names if in_a_job}
    try:
        with redirect_stdout(sys.stderr):  # submitit logs there
            yield
    finally:
        os.environ.update(hidden)
