"""Imports that keep a process's start short."""

import gc
import importlib
import sys
from types import ModuleType

# The chdb extra installs these. They would cost each process 80 MB and a second to start.
_UNUSED = ("numpy", "pandas")


def import_program(module: str) -> ModuleType:
    """What it makes lives until the end. Searching that for garbage took a third of the start."""
    if module not in sys.modules:
        gc.disable()
        importlib.import_module(module)
        gc.freeze()
        gc.enable()
    return sys.modules[module]


def import_without_numpy(module: str) -> None:
    """The module finds numpy and pandas missing. Any later import of them works as usual."""
    hidden = [name for name in _UNUSED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module(module)
    finally:
        for name in hidden:
            del sys.modules[name]
