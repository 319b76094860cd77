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
    from heedful.pipeline.commands.python.functions import evaluate, prepare, train
    from heedful.pipeline.commands.python.own_trainer import lightning_modules
    from heedful.pipeline.commands.python.translator import Translator
    from heedful.pipeline.inference.predictor import Predictor
    from heedful.pipeline.networks.seq2seq import Seq2Seq
    from heedful.pipeline.ops.packed import Packed
    from heedful.preprocessing.errors import InputError
else:  # on first use, because `python -m heedful --help` must not wait for torch
    _HOMES = {
        "InputError": "heedful.preprocessing.errors",
        "Packed": "heedful.pipeline.ops.packed",
        "Predictor": "heedful.pipeline.inference.predictor",
        "Seq2Seq": "heedful.pipeline.networks.seq2seq",
        "Translator": "heedful.pipeline.commands.python.translator",
        "lightning_modules": "heedful.pipeline.commands.python.own_trainer",
        **dict.fromkeys(
            ("evaluate", "prepare", "train"), "heedful.pipeline.commands.python.functions"
        ),
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'heedful' has no attribute {name!r}")
        return getattr(_import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
