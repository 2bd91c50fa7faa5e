"""Following event streams: from XREAD to records, gaps and cursors."""
