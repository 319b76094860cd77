"""From raw text to trained attention models. These names and the command line are public."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

__all__ = [
    "InputError",
    "Packed",
    "Predictor",
    "Seq2Seq",
    "Translator",
    "evaluate",
    "lightning_modules",
    "prepare",
    "train",
]

if TYPE_CHECKING:
    from pipeline.commands.functions import evaluate, prepare, train
    from pipeline.commands.own_trainer import lightning_modules
    from pipeline.inference.predictor import Predictor
    from pipeline.inference.text_translator import Translator
    from pipeline.networks.packed import Packed
    from pipeline.networks.seq2seq import Seq2Seq
    from preprocessing.errors import InputError
else:  # on first use, because `python -m heedful --help` must not wait for torch
    _HOMES = {
        "InputError": "preprocessing.errors",
        "Packed": "pipeline.networks.packed",
        "Predictor": "pipeline.inference.predictor",
        "Seq2Seq": "pipeline.networks.seq2seq",
        "Translator": "pipeline.inference.text_translator",
        "lightning_modules": "pipeline.commands.own_trainer",
        **dict.fromkeys(("evaluate", "prepare", "train"), "pipeline.commands.functions"),
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'heedful' has no attribute {name!r}")
        return getattr(_import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
