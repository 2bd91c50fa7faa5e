"""Taking secrets out of a job's text, and cutting it to size. Pure functions."""
