"""What `hoofprint check` examines. Nothing here writes, to the queues or to the history."""
