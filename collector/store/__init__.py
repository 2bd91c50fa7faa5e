"""The history store: one SQLite file, its writer, its retention and its search."""

from collector.core.imports import import_without_numpy

import_without_numpy("sqlite_utils")
