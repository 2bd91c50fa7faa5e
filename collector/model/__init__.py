"""The plain types that pass between the parts: events, records and batches."""
