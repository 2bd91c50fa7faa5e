"""Scoring the incident rules in virtual time. docs/methods.md has the method."""
