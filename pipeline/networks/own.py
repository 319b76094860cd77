"""A user's own translator, which a model names by its class, as `module.Class`.

Importing runs code, so a model folder never causes an import: only the user's own settings do.
"""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, ClassVar

from heedful.pipeline.networks.seq2seq import Seq2Seq, TranslatorConfig
from heedful.pipeline.schema import as_dict
from heedful.preprocessing.errors import InputError

TRUSTED_MODULES = "HEEDFUL_IMPORT"  # an environment variable: names with commas between them


@dataclass(frozen=True, kw_only=True)
class OwnConfig(TranslatorConfig):
    takes_static_batches: ClassVar[bool] = False  # it is free to read the lengths

    others: dict[str, Any] = field(default_factory=dict)  # further arguments of the class


def is_class_path(network: str) -> bool:
    return "." in network


def with_target_imported(preset: Mapping[str, Any]) -> dict[str, Any]:
    """The user's `model` settings, with `_target_` as the name of the network."""
    preset = dict(preset)
    if (target := preset.pop("_target_", None)) is not None:
        if not is_class_path(str(target)):
            raise InputError(f"model._target_={target} must have the form module.Class.")
        _import(str(target).rpartition(".")[0])
        preset["network"] = str(target)
    return preset


def build_own(name: str, config: OwnConfig) -> Seq2Seq[Any]:
    module, _, class_name = name.rpartition(".")
    if module in (each.strip() for each in os.environ.get(TRUSTED_MODULES, "").split(",")):
        _import(module)
    if module not in sys.modules:
        raise InputError(
            f"The model's network is the class {name}. If you trust that code, set "
            f"{TRUSTED_MODULES}={module} in the environment, or in Python import it first."
        )
    found = vars(sys.modules[module]).get(class_name)
    if not (isinstance(found, type) and issubclass(found, Seq2Seq)):
        raise InputError(f"{module} has no subclass of heedful.Seq2Seq named {class_name}.")
    return found(**as_dict(config))


def _import(module: str) -> None:
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"Cannot import {module} ({error}). Install it, or add its folder to PYTHONPATH."
        ) from error
