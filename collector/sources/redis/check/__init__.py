"""What `hoofprint check` asks of Redis."""
