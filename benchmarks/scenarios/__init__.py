"""One module per scenario. Its `run` yields the rows of the table."""
