"""Scoring the incident rules in virtual time. docs/performance.md has the method."""
