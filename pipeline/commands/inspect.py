"""heedful inspect"""

from dataclasses import dataclass
from typing import Literal

from heedful.pipeline.commands.hydra.command_line import CommandLine
from heedful.pipeline.commands.output.files import writing
from heedful.preprocessing.reporting.inspection import inspect_lines


@dataclass
class Settings:
    data: str
    split: Literal["train", "valid"]
    limit: int | None
    format: Literal["text", "jsonl"]


def run(line: CommandLine) -> None:
    settings = line.settings(Settings)
    with writing(None) as out:
        for text in inspect_lines(settings.data, settings.split, settings.limit, settings.format):
            print(text, file=out)
