"""The steps from one format of the file to the next. A released one never changes."""
