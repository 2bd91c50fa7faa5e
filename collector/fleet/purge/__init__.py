"""Erasing jobs from ClickHouse."""
