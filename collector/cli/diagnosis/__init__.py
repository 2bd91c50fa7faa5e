"""What `hoofprint check` examines. Nothing here writes, to Redis or to the history."""
