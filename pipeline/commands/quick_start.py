"""Importing torch and Lightning with the garbage collector paused."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing_quickly() -> Iterator[None]:
    """For a command's first imports. A program that has Lightning already is left as it is."""
    if "pytorch_lightning" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()  # modules are no garbage, and each collection would walk through all of them
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
