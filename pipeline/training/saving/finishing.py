"""How a run ends: with the scores of its model, its curves, its warnings and its page."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from heedful.pipeline.interchange.folder import load_on_device
from heedful.pipeline.reports.evaluation import Evaluation
from heedful.pipeline.reports.history import TrainingHistory
from heedful.pipeline.reports.page import is_page, render_page
from heedful.pipeline.reports.uncertainty import with_uncertainty
from heedful.pipeline.tasks.base import Task
from heedful.pipeline.training.monitoring.curves import draw_curves
from heedful.pipeline.training.monitoring.metrics_log import MetricsLog
from heedful.pipeline.training.monitoring.validation import INIT_KEY, SAMPLES_KEY, Validation
from heedful.pipeline.training.saving.checkpoints import read_checkpoint
from heedful.pipeline.training.saving.run_folder import RunFolder
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.writing import write_text

log = logging.getLogger(__name__)


def evaluations_of(
    run: RunFolder, task_type: type[Task], data: dict[str, PreparedFolder], device: torch.device
) -> dict[str, Evaluation]:
    """The saved model on each folder, as `evaluate` would score it. data= has the empty name."""
    splits = {name: each.valid for name, each in data.items() if each.valid is not None}
    if not splits:
        return {}
    task = task_type(load_on_device(run.model, device))
    done = {name: task.evaluate_split(data[name], split) for name, split in splits.items()}
    return {name: replace(each, metrics=task.metrics) for name, each in done.items()}


def finish(
    run: RunFolder,
    evaluations: dict[str, Evaluation],
    *,
    title: str,
    monitor: str,
    **settings: dict[str, Any],
) -> None:
    """All else comes from the checkpoint. `settings` are those of a `TrainingHistory`."""
    checkpoint = read_checkpoint(run.checkpoint, lazily=True)
    states, own = checkpoint["callbacks"], evaluations.get("")
    rows = states[MetricsLog.state_key]["rows"]
    metrics = dict(own.scores) if own else {}
    if mixed := {name: each.scores for name, each in evaluations.items() if name}:
        metrics["mix"] = mixed
    if INIT_KEY in states:
        metrics["init"] = states[INIT_KEY]
    metrics |= {
        "train_loss": rows[-1]["train_loss"],
        "steps": checkpoint["global_step"],
        "best_step": states[Validation.state_key]["best_step"],
        "train_seconds": rows[-1]["seconds"],
        "tokens_per_second": rows[-1]["tokens_per_second"],
    }
    if not run.metrics_json.is_file():  # else only the report is missing
        with _warning_of_failure(run.curves):
            draw_curves(rows, monitor, run.curves)
        write_text(run.metrics_json, json.dumps(metrics, indent=2) + "\n")
    samples = states.get(SAMPLES_KEY, {}).get("steps", {})
    with _warning_of_failure(run.report):
        history = TrainingHistory(
            metrics=metrics,
            rows=rows,
            monitor=monitor,
            samples=samples,
            step_zero_competes=states[Validation.state_key]["step_zero_competes"],
            **settings,
        )
        if own and type(own) is not Evaluation:  # a user's own scores may be slow to take again
            own = with_uncertainty(own)
        _report(title, history, own, run.report)


def _report(
    title: str, history: TrainingHistory, evaluation: Evaluation | None, path: Path
) -> None:
    verdict = history.verdict(evaluation)
    for warning in verdict.warnings:
        log.warning(warning)
    if os.path.lexists(path) and not is_page(path):
        log.warning(f"{path} is not a run's report, so it stays and this run has none.")
        return
    write_text(path, render_page(title, evaluation, verdict, history))
    log.info(f"To see how the run went, open {path}")


@contextmanager
def _warning_of_failure(path: Path) -> Iterator[None]:
    """The model is saved by now, and no picture is worth a failed run."""
    try:
        yield
    except Exception as error:
        log.warning(f"The model is saved, but {path} could not be written: {error!r}")
