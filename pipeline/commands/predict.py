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
from heedful.pipeline.commands.output.results import check_output_name, with_kept, writing_results
from heedful.pipeline.inference.encoding import TextEncoder
from heedful.pipeline.inference.pictures.attention import attention_folder
from heedful.pipeline.inference.predictors.base import Prediction, TaskPredictor, predictor_of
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
    check_output_name(settings.output)
    tune_process()
    model = load_on_device(settings.checkpoint, settings.device, settings.precision)
    model.set_max_length(settings.max_length)
    model.set_unanswerable(settings.unanswerable)
    reader = TextEncoder(model) if settings.embed else predictor_of(model, top=settings.top)
    typing = settings.input is None and sys.stdin.isatty()
    at_once = settings.lines_at_once or (1 if typing else RECORDS_AT_ONCE)
    at_once = min(at_once, reader.most_at_once)
    queries = _queries(reader, settings, typing)
    live = settings.input is None and at_once == 1
    with (
        writing_results(settings.output, overwrite=settings.overwrite) as write,
        attention_folder(settings.attention, live) as pictures,
    ):
        while chunk := _next_chunk(queries, at_once):
            predictions = _predictions(reader, chunk, settings)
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


def _predictions(reader: TextEncoder, queries: list[Query], settings: Settings) -> list[Prediction]:
    if isinstance(reader, TaskPredictor):
        return reader.predict_or_null(queries)
    vectors = reader.embed(queries, settings.pooling, settings.normalize).tolist()
    return [
        {"embedding": None if query.is_blank else vector}
        for query, vector in zip(queries, vectors, strict=True)
    ]


def _queries(reader: TextEncoder, settings: Settings, typing: bool) -> Iterator[Query]:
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
