"""Reading the history file: connections, their SQL functions, and canned queries."""
