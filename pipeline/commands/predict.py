"""heedful predict"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from heedful.pipeline.commands.hydra.command_line import CommandLine
from heedful.pipeline.commands.output.files import refuse_to_replace
from heedful.pipeline.commands.output.results import (
    check_output_name,
    with_kept,
    writing_results,
    writing_vectors,
)
from heedful.pipeline.inference.pictures.attention import attention_folder
from heedful.pipeline.inference.predictors.base import TaskPredictor, predictor_of
from heedful.pipeline.inference.predictors.embedding import Embedder
from heedful.pipeline.interchange.folder import load_on_device
from heedful.pipeline.ops.hardware import tune_process
from heedful.pipeline.ops.threads import sharing_cores
from heedful.pipeline.schema import Count, Precision, values_for
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_LINE_CHARACTERS
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.readers.queries import Query, QuerySource
from heedful.preprocessing.storage.writing import reporting_failure_to_write

RECORDS_AT_ONCE = 2_000


@dataclass
class Settings:
    checkpoint: str
    input: str | None
    output: str | None
    overwrite: bool
    text: str | None
    text_pair: str | None
    word_column: str | None
    sentence_column: str | None
    keep: str | None
    format: str | None
    header: bool | None
    encoding: str | None
    max_length: int | None
    unanswerable: str
    top: Count
    embed: bool
    pooling: str | None
    normalize: bool | None
    prompt: str | None
    attention: str | None
    lines_at_once: Count | None
    device: str
    precision: Precision


@sharing_cores()
def run(line: CommandLine) -> None:
    settings = line.settings(Settings)
    refuse_to_replace(
        settings.output,
        settings.input,
        checkpoints=[settings.checkpoint],
        overwrite=settings.overwrite,
    )
    as_array = (settings.output or "").lower().endswith(".npy")
    check_output_name(None if as_array else settings.output)
    tune_process()
    model = load_on_device(settings.checkpoint, settings.device, settings.precision)
    model.set_max_length(settings.max_length)
    model.set_unanswerable(settings.unanswerable)
    embeds = settings.embed or model.task == Embedder.task
    if as_array and (settings.keep or not embeds):
        raise InputError("A .npy file holds only vectors. Let output= end in .parquet or .jsonl.")
    way = {key: getattr(settings, key) for key in ("pooling", "normalize", "prompt")}
    reader = Embedder(model, **way) if embeds else predictor_of(model, top=settings.top)
    results = writing_results(settings.output, overwrite=settings.overwrite)
    if as_array and isinstance(reader, Embedder):
        results = writing_vectors(settings.output, reader.head.width, settings.overwrite)
    typing = settings.input is None and sys.stdin.isatty()
    at_once = settings.lines_at_once or (1 if typing else RECORDS_AT_ONCE)
    at_once = min(at_once, reader.most_at_once)
    queries = _queries(reader, settings, typing)
    live = settings.input is None and at_once == 1
    with results as write, attention_folder(settings.attention, live) as pictures:
        while chunk := _next_chunk(queries, at_once):
            predictions = reader.predict_or_null(chunk)
            if pictures is not None:
                quietly = [query._replace(where="") for query in chunk]
                pictures.add(map(reader.attention, reader.encode(quietly)))
            write(map(with_kept, predictions, (query.kept for query in chunk)))


def _next_chunk(queries: Iterator[Query], most: int) -> list[Query]:
    """Fewer where they are long, so that memory holds about one line of the greatest length."""
    chunk, characters = [], 0
    for query in queries:
        chunk.append(query)
        characters += sum(map(len, query.texts))
        if len(chunk) == most or characters > MAX_LINE_CHARACTERS:
            break
    return chunk


def _queries(reader: TaskPredictor, settings: Settings, typing: bool) -> Iterator[Query]:
    keep = tuple(filter(None, map(str.strip, (settings.keep or "").strip("[]").split(","))))
    options: dict[str, Any] = values_for(QuerySource, settings) | {"keep": keep}

    def read(path: Path | None) -> Iterator[Query]:
        return reader.read(QuerySource(path=path, **options))

    if settings.input is not None:
        for path in find_files(settings.input):
            yield from read(path)
    elif typing or settings.format == "text":
        yield from read(None)
    else:  # telling a format takes a second look, which a pipe does not allow
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "input")
            where = f"a copy of standard input to {Path(folder).parent} (TMPDIR)"
            with reporting_failure_to_write(where), copy.open("wb") as file:
                shutil.copyfileobj(sys.stdin.buffer, file)
            try:
                for query in read(copy):
                    yield query._replace(where=query.where.replace(str(copy), "Standard input"))
            except InputError as error:
                raise InputError(str(error).replace(str(copy), "Standard input")) from error
