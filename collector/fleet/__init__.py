"""The fleet's store: a connection to ClickHouse, its tables, and the query tree as its SQL."""
