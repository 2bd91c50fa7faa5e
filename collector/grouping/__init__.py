"""Giving errors of one cause one group. Pure functions."""
