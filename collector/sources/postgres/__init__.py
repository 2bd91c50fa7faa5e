"""BullMQ on PostgreSQL. Needs the extra `postgres`."""
