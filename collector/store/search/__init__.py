"""Searching the file: from a query tree to the keys of the matching rows."""
