"""heedful evaluate"""

import json
from dataclasses import dataclass, field, make_dataclass
from typing import Any

from heedful.pipeline.commands.config import CommandLine
from heedful.pipeline.commands.presets import task_class
from heedful.pipeline.commands.usage import presets
from heedful.pipeline.interchange.folder import load_on_device
from heedful.pipeline.ops.hardware import tune_process
from heedful.pipeline.ops.threads import sharing_cores
from heedful.pipeline.schema import Precision
from heedful.pipeline.tasks.base import Task
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.prepared import PreparedFolder

_OF_THE_COMMAND = ("checkpoint", "data", "baseline", "max_length", "device", "precision")


@dataclass(kw_only=True)
class Settings:
    checkpoint: str
    data: str | None
    input: str | None
    source: str | None
    target: str | None
    label_separator: str | None
    label_names: str | None
    positive: str | None
    unanswerable: str | None
    max_length: int | None
    format: str | None
    header: bool | None
    encoding: str | None
    beam: int | None
    length_penalty: float | None
    tokenize: str | None
    lowercase: bool | None
    baseline: str | None
    device: str
    precision: Precision


def run(line: CommandLine) -> None:
    print(json.dumps(scores_of(line)))


@sharing_cores()
def scores_of(line: CommandLine) -> dict[str, Any]:
    columns = {name for task in presets("task") for name in task_class("prepare", task).columns}
    fields = [(name, str | None, field(default=None)) for name in sorted(columns)]
    settings: Settings = line.settings(make_dataclass("Settings", fields, bases=(Settings,)))
    ways = [settings.data, settings.input, settings.source or settings.target]
    if sum(way is not None for way in ways) != 1:
        raise InputError("Give one thing to score: data=DIR, input=FILE, or source= and target=.")
    tune_process()
    model = load_on_device(settings.checkpoint, settings.device, settings.precision)
    model.require_task()
    model.set_max_length(settings.max_length)
    task: Task = task_class("task", model.task)(model)
    options: dict[str, Any] = {
        key: value
        for key, value in vars(settings).items()
        if value is not None and key not in _OF_THE_COMMAND
    }
    if settings.baseline is not None:
        options["baseline"] = load_on_device(settings.baseline, settings.device, settings.precision)
    data = None if settings.data is None else PreparedFolder.open(settings.data)
    if data is not None and data.task != model.task:
        raise InputError(f"{data.path} is {data.task} data, and the model is for {model.task}.")
    if data is not None and data.valid is None:
        raise InputError(f"{data.path} has no validation split. Give files to score instead.")
    return task.evaluate(data, options)
