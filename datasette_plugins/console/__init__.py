"""The console: pages over the history."""
