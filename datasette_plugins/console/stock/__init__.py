"""Plugins that adjust Datasette's stock pages and its CSV."""
