"""A small online shop on Python's BullMQ, whose jobs `hoofprint demo` records."""
