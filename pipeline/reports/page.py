"""The page of a run or an evaluation."""

from pathlib import Path

from heedful.pipeline.reports.evaluation import Evaluation
from heedful.pipeline.reports.history import TrainingHistory
from heedful.pipeline.reports.verdict import Verdict
from heedful.preprocessing.reporting.render import opening, render

_KIND = "report"


def render_page(
    title: str,
    evaluation: Evaluation | None,
    verdict: Verdict,
    history: TrainingHistory | None = None,
) -> str:
    """A run without validation data has no `evaluation`."""
    sections, subtitle = [], ""
    if evaluation is not None:
        sections = list(evaluation.sections())
        subtitle = f"Scored on {len(evaluation.results):,} records of {evaluation.name}"
    if history is not None:
        sections = [*history.sections(verdict.trivial), *sections, history.appendix()]
    return render(_KIND, title, [verdict.section(evaluation), *sections], subtitle=subtitle)


def is_page(path: Path) -> bool:
    """Whether heedful wrote this file as a report."""
    if path.is_symlink() or not path.is_file():
        return False
    start = opening(_KIND).encode()
    with path.open("rb") as file:
        return file.read(len(start)) == start
