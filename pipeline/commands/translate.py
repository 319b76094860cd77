"""heedful translate"""

import sys
from dataclasses import dataclass

from heedful.pipeline.commands.hydra.command_line import CommandLine
from heedful.pipeline.commands.output.chunks import chunks
from heedful.pipeline.commands.output.files import refuse_to_replace
from heedful.pipeline.commands.output.results import check_output_name, writing_results
from heedful.pipeline.commands.output.translations import Files, FileTranslator
from heedful.pipeline.inference.pictures.attention import AttentionFolder, attention_folder
from heedful.pipeline.inference.search.engine import Origin, Search, TranslationEngine
from heedful.pipeline.inference.search.exported import engine_of
from heedful.pipeline.inference.texts.text_translator import Handling, TextTranslator
from heedful.pipeline.interchange.folder import load_on_device
from heedful.pipeline.ops.hardware import tune_process
from heedful.pipeline.ops.threads import sharing_cores
from heedful.pipeline.schema import Precision, values_for
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.pairs import read_pairs


@dataclass(kw_only=True)
class Settings(Files):
    checkpoint: str
    beam: int
    length_penalty: float
    length_ratio: float
    early_stop: bool
    sample: bool
    seed: int
    temperature: float
    top_k: int
    split: bool
    protect: bool
    language: str | None
    glossary: str | None
    target: str | None
    attention: str | None
    device: str
    precision: Precision
    cuda_graphs: bool


@sharing_cores()
def run(line: CommandLine) -> None:
    settings = line.settings(Settings)
    beam = settings.beam if "beam" in line.values or settings.beam != Search.beam else None
    search = Search.of(**values_for(Search, settings) | {"beam": beam})
    format = _checked_format(settings)
    tune_process()
    model = load_on_device(settings.checkpoint, settings.device, settings.precision)
    model.cuda_graphs = settings.cuda_graphs
    engine = engine_of(model)
    translator = TextTranslator(engine, Handling.of(model, values_for(Handling, settings)))
    live = settings.input is None and (settings.lines_at_once == 1 or sys.stdin.isatty())
    with attention_folder(settings.attention, live) as pictures:
        if settings.target is None:
            FileTranslator(translator, search, settings, pictures).write(format)
        else:
            _score_pairs(engine, settings, search, pictures)


def _checked_format(settings: Settings) -> str:
    read, overwrite = filter(None, [settings.target, settings.glossary]), settings.overwrite
    checkpoints = [settings.checkpoint]
    refuse_to_replace(
        settings.output, settings.input, *read, checkpoints=checkpoints, overwrite=overwrite
    )
    if settings.target is None:
        return settings.checked_format()
    if settings.input is None:
        raise InputError("target= scores given pairs, so it needs their sources as input=FILE.")
    if settings.sample:
        raise InputError("target= scores given translations, so sample=true has none to draw.")
    if settings.format not in (None, "text") or settings.text or settings.glossary:
        raise InputError(
            "target= scores plain lines. It takes no text=, glossary= or other format=."
        )
    check_output_name(settings.output)
    return "text"


def _score_pairs(
    engine: TranslationEngine, settings: Settings, search: Search, pictures: AttentionFolder | None
) -> None:
    format, encoding = settings.format, settings.encoding
    pairs = read_pairs(
        source=settings.input, target=settings.target, format=format, encoding=encoding
    )
    with writing_results(settings.output, overwrite=settings.overwrite) as write:
        for chunk in chunks(pairs, settings.lines_at_once):
            origins = [Origin(pair.file, pair.line) for pair in chunk]
            sources = engine.encode([pair.source for pair in chunk], origins)
            targets = engine.encode([pair.target for pair in chunk], origins, target=True)
            if pictures is not None:
                pictures.add(map(engine.align, sources, targets))
            write(each.as_dict(search) for each in engine.score(sources, targets))
