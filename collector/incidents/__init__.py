"""Watching the stored history for incidents, and keeping track of job schedulers."""
