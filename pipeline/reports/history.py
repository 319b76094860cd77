"""What only a run's page has: its curves, its settings, and its samples from step to step."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from heedful.pipeline.reports.curves import curves_of
from heedful.pipeline.reports.differences import differences
from heedful.pipeline.reports.evaluation import Evaluation, Scores, Trivial, figures
from heedful.pipeline.reports.score_names import rounded, spelled
from heedful.pipeline.reports.verdict import Verdict, is_better
from heedful.preprocessing.reporting.blocks import (
    Example,
    ExampleList,
    Note,
    Section,
    Table,
    clipped,
    plain,
)
from heedful.preprocessing.reporting.charts import Chart, Charts, Series

_NO_SETTINGS = ("data", "out", "overwrite", "task._target_")
_FORGOTTEN = 0.1  # of a mixed folder's score, to be warned of
_GREEDY = (
    " The curves use greedy search, which is quicker. The scores above and step 0 use beam search, "
    "so they may differ from the curves."
)
_NO_VALIDATION = "There is no validation data, so nothing says how the model does on unseen text."


@dataclass(frozen=True, kw_only=True)
class TrainingHistory:
    metrics: Scores  # of metrics.json
    rows: list[dict[str, float]]  # of metrics.csv
    monitor: str
    samples: Mapping[int, list[list[str]]]  # by step: source, reference and output
    step_zero_competes: bool = True  # not with a new head, whose scores say nothing of init=
    # Each by dotted key.
    given: Mapping[str, Any]
    resolved: Mapping[str, Any]
    defaults: Mapping[str, Any]

    def verdict(self, evaluation: Evaluation | None) -> Verdict:
        if evaluation is None:
            return Verdict(_NO_VALIDATION, [], None, {})
        verdict, key = Verdict.of(evaluation), self.monitor
        if not (init := self.metrics.get("init")):
            return verdict
        ours, theirs = self.metrics.get(key), init.get(key)
        verdict = replace(verdict, rivals={"step 0": init} | verdict.rivals)
        for name, before in init.get("mix", {}).items():
            verdict = _with_forgetting(verdict, name, evaluation.main_score, before, self.metrics)
        if ours is None or theirs is None or not self.step_zero_competes:
            return verdict
        if self.metrics["best_step"] and is_better(key, ours, theirs):
            return verdict
        warning = (
            f"The model is no better than its init=: {spelled(key)} {rounded(key, ours)} against "
            f"{rounded(key, theirs)} at step 0."
        )
        return replace(verdict, warnings=[*verdict.warnings, warning])

    def sections(self, trivial: Trivial | None) -> Iterator[Section]:
        yield Section("Mixed data", list(self._mixed()))
        yield Section("Training", [self._curves(trivial)])
        yield Section("Settings", list(self._settings()))

    def appendix(self) -> Section:
        return Section("Step by step", list(self._samples()))

    def _mixed(self) -> Iterator[Table]:
        if mixed := self.metrics.get("mix"):
            keys, init = list(figures(next(iter(mixed.values())))), self.metrics.get("init", {})
            rows = []
            for name, scores in mixed.items():
                for step, each in ("", scores), (", at step 0", init.get("mix", {}).get(name)):
                    if each:
                        rows.append([name + step, *(_cell(key, each) for key in keys)])
            yield Table(["Folder", *map(spelled, keys)], rows, "Each on its own validation data.")

    def _curves(self, trivial: Trivial | None) -> Charts:
        best, steps = self.metrics["best_step"], self.metrics["steps"]
        panels = curves_of(self.rows, self.monitor, trivial.judged_by if trivial else None)
        charts = []
        for key, curves in panels.items():
            series = [Series.curve(column, points) for column, points in curves.items()]
            if (start := self.metrics.get("init", {}).get(key)) is not None:
                series.append(Series("step 0", "curve", [(0, start)]))
            series.append(Series("best step", "best", [(best, -math.inf), (best, math.inf)]))
            if trivial and (level := trivial.scores.get(key)) is not None:
                series.append(Series("trivial", "guide", [(-math.inf, level), (math.inf, level)]))
            title = spelled(key) + (", by greedy search" if key in ("bleu", "chrf") else "")
            charts.append(Chart.of(title, "step", series, steps=True))
        why = ""
        if f"valid_{self.monitor}" in panels.get(self.monitor, ()):
            why = f", which had the best {spelled(self.monitor)}"
        seconds = self.metrics["train_seconds"]
        took = f"{seconds:.1f} seconds" if seconds < 120 else f"{seconds / 60:,.0f} minutes"
        caption = f"{steps:,} steps took {took}. The model is that of step {best:,}{why}."
        return Charts(charts, caption + _GREEDY if "bleu" in self.metrics else caption)

    def _samples(self) -> Iterator[ExampleList]:
        examples = []
        for number, versions in enumerate(zip(*self.samples.values(), strict=True), 1):
            source, reference, _ = versions[0]
            fields, shown = {"Source": plain(source), "Reference": plain(reference)}, None
            for step, (_, _, output) in zip(self.samples, versions, strict=True):
                if output != shown:
                    fields[f"Step {step:,}"], shown = differences(reference, output)[1], output
            examples.append(Example(f"Sample {number}", fields, {}))
        if examples:
            caption = "Each change that validation saw. Its search is greedy, as for the curves."
            yield ExampleList(examples, caption)

    def _settings(self) -> Iterator[Table | Note]:
        changed = [
            [key, _shown(value), _shown(self.defaults[key]) if key in self.defaults else ""]
            for key, value in self.given.items()
            if value not in (None, self.defaults.get(key)) and key not in _NO_SETTINGS
        ]
        yield (
            Table(["Setting", "This run", "Default"], changed)
            if changed
            else Note("All settings are the defaults.")
        )
        chosen = (
            f"{key}={_shown(self.resolved[key])}"
            for key, value in self.given.items()
            if value is None and self.resolved.get(key) is not None
        )
        yield Note(f"Chosen to suit the data and the machine: {', '.join(chosen)}.")


def _with_forgetting(
    verdict: Verdict, name: str, key: str, before: Scores, metrics: Scores
) -> Verdict:
    start, end = before.get(key), metrics.get("mix", {}).get(name, {}).get(key)
    if start is None or end is None:
        return verdict
    lost = abs(end - start) if is_better(key, start, end) else 0
    text = (
        f"On the mixed data '{name}' it lost {rounded(key, lost) if lost else 'nothing'}: "
        f"{spelled(key)} {rounded(key, end)}, against {rounded(key, start)} at step 0."
    )
    if lost > _FORGOTTEN * abs(start):
        text += f" A larger share.{name}= keeps more."
        return replace(verdict, warnings=[*verdict.warnings, text])
    return replace(verdict, remarks=(*verdict.remarks, text))


def _cell(key: str, scores: Scores) -> str:
    return "" if scores.get(key) is None else rounded(key, scores[key])


def _shown(value: object) -> str:
    if isinstance(value, float | bool):
        return f"{value:g}" if isinstance(value, float) else str(value).lower()
    return "null" if value is None else clipped(str(value))
