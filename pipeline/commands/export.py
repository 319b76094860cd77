"""heedful export"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import yaml

from heedful.pipeline.commands.hydra.command_line import CommandLine
from heedful.pipeline.commands.hydra.presets import task_class
from heedful.pipeline.commands.usage import presets
from heedful.pipeline.inference.predictors.embedding import Embedder
from heedful.pipeline.inference.scoring.agreement import disagreement
from heedful.pipeline.interchange.config_file import CONFIG_FILE, stored_config
from heedful.pipeline.interchange.ctranslate2_export import export_ctranslate2, files_of_ctranslate2
from heedful.pipeline.interchange.embeddings import export_embeddings, files_of_embeddings
from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.interchange.huggingface_export import export_huggingface, files_of_huggingface
from heedful.pipeline.interchange.onnx_export import GRAPH_FILE, export_onnx, files_of_onnx
from heedful.pipeline.interchange.onnx_runtime import run_by
from heedful.pipeline.model import Model
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.queries import Query
from heedful.preprocessing.stages.labelled import LabelledStage
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.writing import replacing_folder, visible_entries

log = logging.getLogger(__name__)


class Export(NamedTuple):
    write: Callable[[Model, Path], None]  # into an empty folder
    replaces: list[Callable[[Path], list[str]]]  # each gives the files of an earlier export
    write_int8: Callable[[Model, Path], None] | None = None


# The two exports of one BERT may share a folder, and the embeddings may join any.
EXPORTS = {
    "huggingface": Export(export_huggingface, [files_of_huggingface, files_of_ctranslate2]),
    "onnx": Export(
        export_onnx, [files_of_onnx, files_of_ctranslate2], partial(export_onnx, int8=True)
    ),
    "ctranslate2": Export(
        export_ctranslate2,
        [files_of_ctranslate2, files_of_huggingface, files_of_onnx],
        partial(export_ctranslate2, int8=True),
    ),
    "embeddings": Export(export_embeddings, [files_of_embeddings]),
}


@dataclass
class Settings:
    checkpoint: str
    format: str
    out: str
    overwrite: bool
    quantize: Literal["int8"] | None
    data: str | None


def run(line: CommandLine) -> None:
    settings = line.settings(Settings)
    if settings.format not in EXPORTS:
        raise InputError(f"format={settings.format} is unknown. Choose from: {', '.join(EXPORTS)}.")
    model, out = load_model(settings.checkpoint), Path(settings.out).expanduser()
    if out.resolve() == Path(model.origin).resolve():
        raise InputError(f"out={settings.out} is the model folder itself. Choose another out=.")
    export = EXPORTS[settings.format]
    write = export.write_int8 if settings.quantize else export.write
    if write is None:
        able = " or ".join(name for name, each in EXPORTS.items() if each.write_int8)
        raise InputError(f"quantize={settings.quantize} needs format={able}.")
    records = _validation_records(settings, model)

    def replaced(folder: Path) -> list[str]:
        if not settings.overwrite and visible_entries(folder):
            raise InputError(f"{out} is not empty. Choose another out=, or add overwrite=true.")
        return [name for files_of in export.replaces for name in files_of(folder)]

    with replacing_folder(out, replaced, last=CONFIG_FILE) as new:
        write(model, new.path)
        size = sum(file.stat().st_size for file in new.path.rglob("*.*"))
        if stored_config(new.path) not in ({}, stored_config(out)):  # another model's export goes
            new.replaces([*replaced(out), *files_of_huggingface(out), *files_of_onnx(out)])
    print(f"Exported {settings.checkpoint} to {out} as {settings.format}.")
    if settings.quantize:
        before = sum(weight.nbytes for weight in model.network.parameters())
        print(f"It takes {size / 1e6:,.1f} MB, where the weights took {before / 1e6:,.1f} MB.")
    if records:
        compare = _moved_vectors if model.task == Embedder.task else disagreement
        effect = compare(model, run_by(out / GRAPH_FILE, model), records)
        print(f"On the validation data, {settings.quantize} {effect}.")


def _moved_vectors(first: Model, second: Model, records: list[Any]) -> str:
    queries = [Query([text]) for text in {text for each in records for text in each.texts}]
    cosines = Embedder(first, normalize=True).embed(queries)
    cosines = (cosines * Embedder(second, normalize=True).embed(queries)).sum(1)
    return f"leaves cosines of {cosines.mean():.4f} on average, and {cosines.min():.4f} at least"


def _validation_records(settings: Settings, model: Model) -> list[Any]:
    """What a quantised graph is compared on: those of data=, or else of the run's own data."""
    compares = settings.quantize and settings.format == "onnx" and model.task in presets("task")
    stage = task_class("prepare", model.task) if compares else None
    if stage is None or not issubclass(stage, LabelledStage):
        if settings.data is not None:
            raise InputError("data= needs format=onnx quantize=int8, and a fine-tuned model.")
        return []
    if settings.data is not None:
        return _records_of(settings.data, model, stage)
    with suppress(OSError, LookupError, TypeError, ValueError, yaml.YAMLError, InputError):
        run = yaml.safe_load((Path(model.origin).parent / "config.yaml").read_bytes())
        return _records_of(run["data"], model, stage)
    log.warning("To learn how many predictions this changes, add data= with a prepared folder.")
    return []


def _records_of(folder: str, model: Model, stage: type[LabelledStage]) -> list[Any]:
    data = PreparedFolder.open(folder)
    if data.task != model.task or data.valid is None:
        raise InputError(f"{data.path} has no validation split of {model.task} data.")
    return stage.stored_records(data.valid, np.arange(len(data.valid)))
