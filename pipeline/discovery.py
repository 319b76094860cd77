"""Finding the classes that a package's files define, so that no table has to list them."""

import pkgutil
from importlib import import_module
from typing import TypeVar

T = TypeVar("T")


def subclasses_beside(base: type[T]) -> list[type[T]]:
    """Those that the other files in the folder of `base` define."""
    package = import_module(base.__module__.rpartition(".")[0])
    names = (f"{package.__name__}.{file.name}" for file in pkgutil.iter_modules(package.__path__))
    return [
        found
        for name in names
        for found in vars(import_module(name)).values()
        if isinstance(found, type) and found.__module__ == name != base.__module__
        if issubclass(found, base)
    ]
