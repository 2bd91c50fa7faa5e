"""The collector process: the threads around the live reader, and their wiring."""
