"""What submitit's launchers need beyond Hydra's plugin."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, NoReturn

from hydra.core.utils import JobReturn, JobStatus

from heedful.preprocessing.errors import InputError

GRACE_SECONDS = 120  # SLURM's kill follows its SIGTERM after 30, unless the cluster allows more


@contextmanager
def submitting() -> Iterator[None]:
    """Around the launch of a batch. The plugin would give up at the first job with no result."""
    from submitit import Job
    from submitit.core.utils import UncompletedJobError

    results = Job.results

    def results_or_failure(job: Job[Any]) -> list[Any]:
        try:
            return results(job)
        except UncompletedJobError:
            failed = JobReturn(status=JobStatus.FAILED)
            failed.return_value = InputError(f"Job {job.job_id} left no result.")
            return [failed]

    hidden = {}
    if "SLURM_JOB_ID" in os.environ:  # its jobs would inherit these, such as its count of tasks
        names = [name for name in os.environ if name.startswith("SLURM_") and "_CONF" not in name]
        hidden = {name: os.environ.pop(name) for name in names}
    try:
        Job.results = results_or_failure  # type: ignore[method-assign, assignment]
        with redirect_stdout(sys.stderr):  # submitit logs there
            yield
    finally:
        Job.results = results  # type: ignore[method-assign]
        os.environ.update(hidden)


def end_without_result(status: int) -> NoReturn:
    """After SIGTERM, which preempts a job or cancels it. A result would say that it is done.

    Submitit's own signal may still come and queue it again. Else SLURM decides.
    """
    time.sleep(GRACE_SECONDS)
    raise SystemExit(status)
