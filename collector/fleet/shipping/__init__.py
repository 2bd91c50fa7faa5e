"""`hoofprint ship`: copying one history file's changes to ClickHouse."""
