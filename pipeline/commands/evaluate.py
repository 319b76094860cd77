"""heedful evaluate"""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, make_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from heedful.pipeline.commands.hydra.command_line import CommandLine
from heedful.pipeline.commands.hydra.presets import task_class
from heedful.pipeline.commands.output.files import refuse_to_replace, writing
from heedful.pipeline.commands.output.results import check_output_name, writing_results
from heedful.pipeline.commands.output.scores import print_scores
from heedful.pipeline.commands.usage import presets
from heedful.pipeline.inference.scoring.references import names_translations
from heedful.pipeline.interchange.folder import load_on_device
from heedful.pipeline.model import Model
from heedful.pipeline.networks.heads.headless import Headless
from heedful.pipeline.networks.heads.pretraining import PretrainingHead
from heedful.pipeline.ops.hardware import tune_process
from heedful.pipeline.ops.threads import sharing_cores
from heedful.pipeline.reports.evaluation import Evaluation
from heedful.pipeline.reports.page import render_page
from heedful.pipeline.reports.translations import TranslationEvaluation
from heedful.pipeline.reports.uncertainty import against_baseline, with_uncertainty
from heedful.pipeline.reports.verdict import Verdict, warnings_of
from heedful.pipeline.schema import Precision
from heedful.pipeline.tasks.base import Task
from heedful.pipeline.tasks.translation import TranslationTask, evaluate_hypotheses
from heedful.pipeline.training.saving.checkpoints import read_checkpoint
from heedful.pipeline.training.saving.run_folder import RunFolder
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.stages.embedding import EmbeddingStage
from heedful.preprocessing.stages.labelled import LabelledStage
from heedful.preprocessing.stages.translation import TranslationStage
from heedful.preprocessing.storage.joined import JoinedSplit
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.utils.arrays import Array

log = logging.getLogger(__name__)

_NOT_FOR_THE_TASK = {"checkpoint", "hypotheses", "data", "device", "precision"}
_NOT_FOR_THE_TASK |= {"report", "output", "overwrite"}


@dataclass(kw_only=True)
class Settings:
    checkpoint: str | None
    hypotheses: str | None
    report: str | None
    output: str | None
    overwrite: bool
    data: str | None
    input: str | None
    source: str | None
    target: str | None
    corpus: str | None
    label_separator: str | None
    label_names: str | None
    offsets: str | None
    positive: str | None
    unanswerable: str | None
    max_length: int | None
    format: str | None
    header: bool | None
    encoding: str | None
    beam: int | None
    length_penalty: float | None
    early_stop: bool | None
    split: bool | None
    protect: bool | None
    language: str | None
    tokenize: str | None
    lowercase: bool | None
    glossary: str | None
    baseline: str | None
    device: str
    precision: Precision


def run(line: CommandLine) -> None:
    scores_of(line, show=print_scores)


@sharing_cores()
def scores_of(
    line: CommandLine, show: Callable[[dict[str, Any]], None] = lambda scores: None
) -> dict[str, Any]:
    """A failure in `show` loses no report, and one in the report loses no score."""
    columns = {name for task in presets("task") for name in task_class("prepare", task).columns}
    fields = [(name, str | None, field(default=None)) for name in sorted(columns)]
    settings: Settings = line.settings(make_dataclass("Settings", fields, bases=(Settings,)))
    if settings.checkpoint is None and settings.hypotheses is None:
        raise InputError(
            "`heedful evaluate` needs checkpoint=, or hypotheses= with another system's "
            "translations. `heedful evaluate --help` has examples."
        )
    ways = [settings.data, settings.input, settings.source or settings.target]
    if sum(way is not None for way in ways) != 1:
        raise InputError("Give one thing to score: data=DIR, input=FILE, or source= and target=.")
    _check_outputs(settings)
    overwrite, report, output = settings.overwrite, settings.report, settings.output
    # Both files are opened first, so that a path that cannot be written costs no time.
    with (
        ExitStack() as last,
        writing(report, overwrite=overwrite) if report else nullcontext() as page,
    ):
        kept = writing_results(output, overwrite=overwrite, line="translation")
        with kept if output else nullcontext() as keep:
            evaluation = _evaluation(settings)
            evaluation = with_uncertainty(evaluation, _seen_in_training(settings, evaluation))
            if keep is not None:
                assert isinstance(evaluation, TranslationEvaluation)
                keep(evaluation.outputs())
        last.callback(show, evaluation.scores)  # once the report is in place, or has failed
        verdict = Verdict.of(evaluation) if page else None
        for warning in verdict.warnings if verdict else warnings_of(evaluation):
            log.warning(warning)
        if paired := against_baseline(evaluation.scores):
            log.info(paired)
        if page and verdict:
            title = settings.hypotheses or settings.checkpoint or ""
            page.write(render_page(title, evaluation, verdict))
    return evaluation.scores


def _check_outputs(settings: Settings) -> None:
    check_output_name(settings.output)
    outputs = {"output": settings.output, "report": settings.report}
    paths = [os.path.realpath(Path(each).expanduser()) for each in outputs.values() if each]
    if len(set(paths)) < len(paths):
        raise InputError("output= and report= name the same file. Give each its own.")
    read = [settings.data, settings.input, settings.source, settings.target, settings.corpus]
    read += [settings.hypotheses, settings.label_names, settings.glossary]
    if settings.baseline and names_translations(settings.baseline):
        read.append(settings.baseline)
    for setting, output in outputs.items():
        if output:
            refuse_to_replace(
                output,
                *filter(None, read),
                checkpoints=[settings.checkpoint, settings.baseline],
                overwrite=settings.overwrite,
                setting=setting,
            )


def _seen_in_training(settings: Settings, evaluation: Evaluation) -> Array | None:
    """Of each record, if the checkpoint is a run whose data, or some of it, is as it was."""
    if settings.checkpoint is None or evaluation.model is None:
        return None
    stage, folder = task_class("prepare", evaluation.model.task), RunFolder(settings.checkpoint)
    if not (issubclass(stage, LabelledStage | TranslationStage) and folder.checkpoint.is_file()):
        return None
    if not (found := folder.training_data()):
        return None
    run = read_checkpoint(folder.checkpoint, lazily=True)["run"]
    left_out = dict(zip(["", *run["mix"]], run["left_out"], strict=False))
    seen = np.zeros(len(evaluation.records), bool)
    for name, data, _ in found:
        used = JoinedSplit([data.train], [left_out.get(name, ())])
        seen |= stage.trained_on(replace(data, train=used), list(evaluation.records))
    return seen


def _loaded(checkpoint: str, settings: Settings, for_pairs: bool) -> Model:
    """An encoder that was never fine-tuned can do one thing with pairs: embed them."""
    model = load_on_device(checkpoint, settings.device, settings.precision)
    is_plain = isinstance(model.network, Headless | PretrainingHead)
    return model.as_embedder() if is_plain and for_pairs else model


def _evaluation(settings: Settings) -> Evaluation:
    tune_process()
    options = {
        k: v for k, v in vars(settings).items() if v is not None and k not in _NOT_FOR_THE_TASK
    }
    model, task = None, None
    if settings.checkpoint is not None:
        model = _loaded(settings.checkpoint, settings, for_pairs="text_pair" in options)
        model.require_task()
        model.set_max_length(options.pop("max_length", None))
        task = task_class("task", model.task)(model)
        for key in "hypotheses", "output":
            if getattr(settings, key) and not isinstance(task, TranslationTask):
                raise InputError(
                    f"{key}= does not apply to a {model.task} model. `heedful predict` gives its "
                    "outputs, and report= shows its mistakes."
                )
    wanted = model.task if model else TranslationTask.stage.task
    is_translation = wanted == TranslationTask.stage.task
    if settings.baseline and not (is_translation and names_translations(settings.baseline)):
        baseline = _loaded(settings.baseline, settings, for_pairs=wanted == EmbeddingStage.task)
        if baseline.task != wanted:
            raise InputError(
                f"The model of baseline= is for {baseline.task}. Give one for {wanted}."
            )
        baseline.set_max_length(settings.max_length)
        options["baseline"] = baseline
    data = None if settings.data is None else PreparedFolder.open(settings.data)
    if data is not None and data.task != wanted:
        raise InputError(f"{data.path} is {data.task} data, and the model is for {wanted}.")
    if data is not None and data.valid is None:
        raise InputError(f"{data.path} has no validation split. Give files to score instead.")
    if settings.hypotheses is not None:
        return evaluate_hypotheses(settings.hypotheses, model, data, options)
    assert isinstance(task, Task)
    other = None if is_translation else options.pop("baseline", None)  # which pairs the two itself
    evaluation = task.evaluate(data, options)
    if other is None:
        return evaluation
    return replace(evaluation, rival=task.as_baseline(other).evaluate(data, options))
