"""heedful export"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from heedful.pipeline.commands.config import CommandLine
from heedful.pipeline.interchange.config_file import CONFIG_FILE, stored_config
from heedful.pipeline.interchange.ctranslate2_export import export_ctranslate2, files_of_ctranslate2
from heedful.pipeline.interchange.embeddings import export_embeddings, files_of_embeddings
from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.interchange.huggingface_export import export_huggingface, files_of_huggingface
from heedful.pipeline.interchange.onnx_export import export_onnx, files_of_onnx
from heedful.pipeline.model import Model
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.writing import replacing_folder, visible_entries


class Export(NamedTuple):
    write: Callable[[Model, Path], None]  # into an empty folder
    replaces: list[Callable[[Path], list[str]]]  # each gives the files of an earlier export


# The two exports of one BERT may share a folder, and the embeddings may join any.
EXPORTS = {
    "huggingface": Export(export_huggingface, [files_of_huggingface, files_of_ctranslate2]),
    "onnx": Export(export_onnx, [files_of_onnx, files_of_ctranslate2]),
    "ctranslate2": Export(
        export_ctranslate2, [files_of_ctranslate2, files_of_huggingface, files_of_onnx]
    ),
    "embeddings": Export(export_embeddings, [files_of_embeddings]),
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
    export = EXPORTS[settings.format]

    def replaced(folder: Path) -> list[str]:
        if not settings.overwrite and visible_entries(folder):
            raise InputError(f"{out} is not empty. Choose another out=, or add overwrite=true.")
        return [name for files_of in export.replaces for name in files_of(folder)]

    with replacing_folder(out, replaced, last=CONFIG_FILE) as new:
        export.write(model, new.path)
        if stored_config(new.path) not in ({}, stored_config(out)):  # another model's export goes
            new.replaces([*replaced(out), *files_of_huggingface(out), *files_of_onnx(out)])
    print(f"Exported {settings.checkpoint} to {out} as {settings.format}.")
