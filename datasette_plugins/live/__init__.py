"""The live pages: what Redis holds right now."""
