"""heedful export"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from heedful.pipeline.commands.config import CommandLine
from heedful.pipeline.interchange.ctranslate2_export import export_ctranslate2
from heedful.pipeline.interchange.embeddings import export_embeddings
from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.interchange.huggingface_export import export_huggingface
from heedful.pipeline.interchange.onnx_export import export_onnx
from heedful.pipeline.model import Model
from heedful.preprocessing.errors import InputError

EXPORTS: dict[str, Callable[[Model, Path], None]] = {
    "huggingface": export_huggingface,
    "onnx": export_onnx,
    "ctranslate2": export_ctranslate2,
    "embeddings": export_embeddings,
}


@dataclass
class Settings:
    checkpoint: str
    format: str
    out: str
    overwrite: bool


def run(line: CommandLine) -> None:
    settings = line.settings(Settings)
    if settings.format not in EXPORTS:
        raise InputError(f"format={settings.format} is unknown. Choose from: {', '.join(EXPORTS)}.")
    model, out = load_model(settings.checkpoint), Path(settings.out).expanduser()
    if out.resolve() == Path(model.origin).resolve():
        raise InputError(f"out={settings.out} is the model folder itself. Choose another out=.")
    if out.is_dir() and any(out.iterdir()) and not settings.overwrite:
        raise InputError(f"{out} is not empty. Choose another out=, or add overwrite=true.")
    EXPORTS[settings.format](model, out)
    print(f"Exported {settings.checkpoint} to {out} as {settings.format}.")
