"""Erasing jobs from the file, so that their text is nowhere in it."""
