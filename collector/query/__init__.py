"""The query language, its tree, and the filters that every interface shares. Pure functions."""
