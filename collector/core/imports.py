"""Importing a library without the heavy ones that it loads just because they are installed."""

import importlib
import sys

# The chdb extra installs these. They would cost each process 80 MB and a second to start.
_UNUSED = ("numpy", "pandas")


def import_without_numpy(module: str) -> None:
    """The module finds numpy and pandas missing. Any later import of them works as usual."""
    hidden = [name for name in _UNUSED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module(module)
    finally:
        for name in hidden:
            del sys.modules[name]
