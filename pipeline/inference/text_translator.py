"""A translator, for use from Python."""

from collections.abc import Iterable
from pathlib import Path

import torch

from heedful.pipeline.inference import translator
from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.interchange.model import Model
from heedful.preprocessing.errors import InputError


class Translator:
    """Either kind of translator. Make one with `Translator.load`."""

    def __init__(self, model: Model) -> None:
        self._translator = translator.Translator(model)

    @classmethod
    def load(cls, path: str | Path, *, device: str | torch.device | None = None) -> "Translator":
        """A run folder or a model folder. With no `device`, it runs on the GPU if there is one."""
        model = load_model(path)
        model.network.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        return cls(model)

    def translate(
        self, texts: Iterable[str], *, beam: int = 5, length_penalty: float = 1.0
    ) -> list[str]:
        """For each text, the line that `heedful translate` prints."""
        lines = list(texts)
        if isinstance(texts, str) or not all(isinstance(line, str) for line in lines):
            raise InputError("Give a list of texts, even for one.")
        origins = [translator.Origin("The input", number + 1) for number in range(len(lines))]
        search = translator.Search(beam=beam, length_penalty=length_penalty)
        found = self._translator.search(self._translator.encode(lines, origins), search)
        return [best[0].text for best in found]
