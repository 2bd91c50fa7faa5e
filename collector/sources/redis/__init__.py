"""Reading BullMQ: its keys, hashes, events and sets, in versions 4 to 6 and in Python."""
