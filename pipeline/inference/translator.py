"""A translator, for use from Python."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack, overload

import torch

from heedful.pipeline.inference.search.engine import Origin, Search
from heedful.pipeline.inference.search.exported import engine_of
from heedful.pipeline.inference.texts.text_translator import Handling, TextTranslator
from heedful.pipeline.interchange.folder import load_on_device
from heedful.pipeline.model import Model
from heedful.pipeline.schema import Precision
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.cells import cell_text


class Options(TypedDict, total=False):
    beam: int | None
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
    glossary: str | Path | None


class Translator:
    """Either kind of translator, for texts. Make one with `Translator.load`."""

    def __init__(self, model: Model) -> None:
        self._engine = engine_of(model)

    @classmethod
    def load(
        cls,
        path: str | Path,
        *,
        device: str | torch.device | None = None,
        precision: Precision | None = None,
        cuda_graphs: bool = False,
    ) -> Self:
        """Any `checkpoint=` of `heedful translate`. With no `device`, it takes a GPU if any."""
        model = load_on_device(path, device, precision)
        model.cuda_graphs = cuda_graphs
        return cls(model)

    @overload
    def translate(
        self, texts: Iterable[str], *, n_best: None = None, **options: Unpack[Options]
    ) -> list[str]: ...

    @overload
    def translate(
        self, texts: Iterable[str], *, n_best: int, **options: Unpack[Options]
    ) -> list[list[dict[str, Any]]]: ...

    def translate(
        self, texts: Iterable[str], *, n_best: int | None = None, **options: Unpack[Options]
    ) -> list[str] | list[list[dict[str, Any]]]:
        """For each text what `heedful translate` prints: a text, or `n_best` with their scores."""
        (translator, search), (lines, origins) = self._set_up(options, n_best), _listed(texts)
        found = translator.translate(lines, search, origins)
        if n_best is None:
            return [best[0].text for best in found]
        return [[each.as_dict() for each in best] for best in found]

    def score(
        self,
        texts: Iterable[str],
        translations: Iterable[str],
        *,
        length_penalty: float = Search.length_penalty,
    ) -> list[dict[str, Any]]:
        """For each pair, the object that `heedful translate target=` prints."""
        (sources, origins), (targets, _) = _listed(texts), _listed(translations)
        if len(sources) != len(targets):
            raise InputError(f"There are {len(sources):,} texts and {len(targets):,} translations.")
        engine, search = self._engine, Search(length_penalty=length_penalty)
        ids = engine.encode(sources, origins), engine.encode(targets, origins, target=True)
        return [each.as_dict(search) for each in engine.score(*ids)]

    def _set_up(self, options: Options, n_best: int | None = None) -> tuple[TextTranslator, Search]:
        given: dict[str, Any] = dict(options)
        handling = Handling.of(self._engine.model, given)
        return TextTranslator(self._engine, handling), Search.of(n_best=n_best, **given)


def _listed(texts: Iterable[str]) -> tuple[list[str], list[Origin]]:
    lines = list(texts)
    if isinstance(texts, str) or not all(isinstance(line, str) for line in lines):
        raise InputError("Give a list of texts, even for one.")
    origins = [Origin("The input", number + 1) for number in range(len(lines))]
    checked = (cell_text(line, "the text", *at) for line, at in zip(lines, origins, strict=True))
    return list(checked), origins
