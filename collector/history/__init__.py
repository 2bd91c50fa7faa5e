"""The history store: one SQLite file, its writer, its retention and its search."""
