"""A translator, for use from Python."""

from collections.abc import Iterable
from pathlib import Path

import torch

from heedful.pipeline.inference.translation import Origin, Search, TranslationEngine
from heedful.pipeline.interchange.folder import load_on_device
from heedful.pipeline.model import Model
from heedful.pipeline.schema import Precision
from heedful.preprocessing.errors import InputError


class Translator:
    """Either kind of translator. Make one with `Translator.load`."""

    def __init__(self, model: Model) -> None:
        self._engine = TranslationEngine(model)

    @classmethod
    def load(
        cls,
        path: str | Path,
        *,
        device: str | torch.device | None = None,
        precision: Precision | None = None,
    ) -> "Translator":
        """A run folder or a model folder. With no `device`, it runs on the GPU if there is one."""
        return cls(load_on_device(path, device, precision))

    def translate(
        self,
        texts: Iterable[str],
        *,
        beam: int = Search.beam,
        length_penalty: float = Search.length_penalty,
    ) -> list[str]:
        """For each text, the line that `heedful translate` prints."""
        lines = list(texts)
        if isinstance(texts, str) or not all(isinstance(line, str) for line in lines):
            raise InputError("Give a list of texts, even for one.")
        origins = [Origin("The input", number + 1) for number in range(len(lines))]
        search = Search(beam=beam, length_penalty=length_penalty)
        found = self._engine.search(self._engine.encode(lines, origins), search)
        return [best[0].text for best in found]
