"""From a job's events and snapshots to what the history keeps of it."""
