"""The rules of grouping as format 2 had them. Its migration calls them, so they never change."""
