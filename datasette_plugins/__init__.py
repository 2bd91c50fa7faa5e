"""The read side, as Datasette plugins. Private: Hoofprint is an application."""

import sys
from types import SimpleNamespace

# Datasette loads all physical units as it is imported, which takes a fifth of our start and 6 MB.
# It uses them only for a column that has `units` in metadata.yml, and none has.
sys.modules["datasette.vendored.pint"] = SimpleNamespace(UnitRegistry=object)  # type: ignore[assignment]
