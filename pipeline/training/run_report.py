"""How a run ends: with its warnings, and its page."""

import logging
import os
from pathlib import Path

from heedful.pipeline.reports.course import Course
from heedful.pipeline.reports.evaluation import Evaluation
from heedful.pipeline.reports.page import is_page, render_page
from heedful.preprocessing.storage.writing import write_text

log = logging.getLogger(__name__)


def report(title: str, course: Course, evaluation: Evaluation | None, path: Path) -> None:
    """The model and its scores are saved by now, so no failure here fails the run."""
    try:
        verdict = course.verdict(evaluation)
        for warning in verdict.warnings:
            log.warning(warning)
        if os.path.lexists(path) and not is_page(path):
            log.warning(f"{path} is not a run's report, so it stays and this run has none.")
            return
        write_text(path, render_page(title, evaluation, verdict, course))
        log.info(f"To see how the run went, open {path}")
    except Exception as error:
        log.warning(f"The model is saved, but {path} could not be written: {error!r}")
