"""heedful translate"""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from heedful.pipeline.commands.hydra.command_line import CommandLine
from heedful.pipeline.commands.output.files import refuse_to_replace
from heedful.pipeline.commands.output.results import Result, check_output_name, writing_results
from heedful.pipeline.inference.pictures.attention import AttentionFolder, attention_folder
from heedful.pipeline.inference.search.engine import Origin, Search, TranslationEngine
from heedful.pipeline.inference.search.exported import engine_of
from heedful.pipeline.inference.texts.text_translator import Handling, TextTranslator
from heedful.pipeline.interchange.folder import load_on_device
from heedful.pipeline.ops.hardware import tune_process
from heedful.pipeline.ops.threads import sharing_cores
from heedful.pipeline.schema import Count, Precision, values_for
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.readers.pairs import read_pairs
from heedful.preprocessing.readers.segments import read_segments

T = TypeVar("T")

LINES_AT_ONCE = 2_000


@dataclass
class Settings:
    checkpoint: str
    input: str | None
    output: str | None
    overwrite: bool
    beam: int
    n_best: int | None
    length_penalty: float
    length_ratio: float
    early_stop: bool
    sample: bool
    seed: int
    temperature: float
    split: bool
    protect: bool
    language: str | None
    target: str | None
    attention: str | None
    lines_at_once: Count | None
    format: str | None
    encoding: str | None
    device: str
    precision: Precision
    cuda_graphs: bool


@sharing_cores()
def run(line: CommandLine) -> None:
    settings = line.settings(Settings)
    beam = settings.beam if "beam" in line.values or settings.beam != Search.beam else None
    search = Search.of(**values_for(Search, settings) | {"beam": beam})
    _check(settings)
    tune_process()
    model = load_on_device(settings.checkpoint, settings.device, settings.precision)
    model.cuda_graphs = settings.cuda_graphs
    engine = engine_of(model)
    translator = TextTranslator(engine, Handling(**values_for(Handling, settings)))
    typing = settings.input is None and sys.stdin.isatty()
    at_once = settings.lines_at_once or (1 if typing else LINES_AT_ONCE)
    live = settings.input is None and at_once == 1
    bare = "translation" if settings.target is None and settings.n_best is None else None
    with (
        writing_results(settings.output, overwrite=settings.overwrite, line=bare) as write,
        attention_folder(settings.attention, live) as pictures,
    ):
        if settings.target is None:
            results = _translations(translator, settings, search, at_once, pictures)
        else:
            results = _pair_scores(engine, settings, search, at_once, pictures)
        for chunk in results:
            write(chunk)


def _check(settings: Settings) -> None:
    if settings.target is not None and settings.input is None:
        raise InputError("target= scores given pairs, so it needs their sources as input=FILE.")
    if settings.target is not None and settings.sample:
        raise InputError("target= scores given translations, so sample=true has none to draw.")
    if settings.format not in (None, "text"):
        raise InputError(f"format={settings.format}: `heedful translate` takes only format=text.")
    inputs = [settings.input] if settings.target is None else [settings.input, settings.target]
    refuse_to_replace(
        settings.output, *inputs, checkpoints=[settings.checkpoint], overwrite=settings.overwrite
    )
    check_output_name(settings.output)


def _translations(
    translator: TextTranslator,
    settings: Settings,
    search: Search,
    at_once: int,
    pictures: AttentionFolder | None,
) -> Iterator[list[Result]]:
    files: list[Any] = [None] if settings.input is None else list(find_files(settings.input))
    lines = (
        (text, Origin(str(file or "Standard input"), number))
        for file in files
        for number, text in read_segments(file, settings.format, settings.encoding)[1]
    )
    for index, chunk in enumerate(_chunks(lines, at_once)):
        texts, origins = zip(*chunk, strict=True)
        found = translator.translate(texts, search, origins, first=index * at_once)
        if pictures is not None:
            pictures.add(map(translator.align, (best[0] for best in found), origins))
        if settings.n_best is None:
            pairs = zip(texts, found, strict=True)
            yield [{"source": text, "translation": best[0].text} for text, best in pairs]
        else:
            yield [{"translations": [each.as_dict() for each in best]} for best in found]


def _pair_scores(
    translator: TranslationEngine,
    settings: Settings,
    search: Search,
    at_once: int,
    pictures: AttentionFolder | None,
) -> Iterator[list[Result]]:
    pairs = read_pairs(
        source=settings.input,
        target=settings.target,
        format=settings.format,
        encoding=settings.encoding,
    )
    for chunk in _chunks(pairs, at_once):
        origins = [Origin(pair.file, pair.line) for pair in chunk]
        sources = translator.encode([pair.source for pair in chunk], origins)
        targets = translator.encode([pair.target for pair in chunk], origins, target=True)
        if pictures is not None:
            pictures.add(map(translator.align, sources, targets))
        yield [each.as_dict(search) for each in translator.score(sources, targets)]


def _chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, min(size, sys.maxsize))):
        yield chunk
