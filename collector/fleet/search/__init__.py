"""A query tree as ClickHouse's SQL."""
