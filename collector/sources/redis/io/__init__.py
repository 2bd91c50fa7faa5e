"""Talking to Redis, however it is deployed. Knows nothing of BullMQ."""
