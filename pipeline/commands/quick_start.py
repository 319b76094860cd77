"""Importing torch and Lightning in about half the time."""

import gc
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module, util
from typing import Any

_FOR_LIGHTNING = {
    "__version__": "torchmetrics.__about__",
    "Metric": "torchmetrics.metric",
    "MetricCollection": "torchmetrics.collections",
}


@contextmanager
def importing_quickly() -> Iterator[None]:
    """For a command's first imports. A program that has Lightning already is left as it is."""
    if "pytorch_lightning" in sys.modules or not gc.isenabled():
        yield
        return
    _put_off_torchmetrics()
    gc.disable()  # modules are no garbage, and each collection would walk through all of them
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _put_off_torchmetrics() -> None:
    """Lightning takes two classes from it, and its __init__ loads every metric, with SciPy and
    transformers where they are installed. That now waits until someone asks for another name."""
    if "torchmetrics" in sys.modules or not (spec := util.find_spec("torchmetrics")):
        return
    package = sys.modules[spec.name] = util.module_from_spec(spec)

    def attribute(name: str) -> Any:
        if name in _FOR_LIGHTNING:
            with suppress(ImportError, AttributeError):  # another layout is loaded whole
                import_module("torchmetrics.utilities")  # first, or their imports go in a circle
                return getattr(import_module(_FOR_LIGHTNING[name]), name)
        elif name.startswith("_") and name != "__all__":  # some libraries probe every module
            raise AttributeError(name)
        elif util.find_spec(f"{spec.name}.{name}"):
            return import_module(f"{spec.name}.{name}")
        del package.__getattr__
        assert spec.loader is not None
        spec.loader.exec_module(package)
        return getattr(package, name)

    vars(package).update(__getattr__=attribute, _logger=logging.getLogger(spec.name))
